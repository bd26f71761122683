"""The tables of an index. See docs/formats.md."""

APPLICATION_ID = int.from_bytes(b"fsad")

# Item N takes an index from version N to N + 1. A released item never changes.
# A column named `time` or `*_time` is Unix time, and is NULL where the clock is unknown. `start`,
# `end` and `peak` are seconds from the start of the recording. A path is `os.fsencode` of it.
MIGRATIONS = [
    """
    CREATE TABLE cameras (
        id INTEGER PRIMARY KEY,
        public_id TEXT NOT NULL UNIQUE,  -- Camera.id
        name TEXT NOT NULL,
        width INTEGER NOT NULL,  -- of the latest recording, in display pixels
        height INTEGER NOT NULL
    ) STRICT;

    CREATE TABLE camera_aliases (  -- the Camera.id that a camera's files suggest after a move
        alias TEXT PRIMARY KEY,
        camera_id INTEGER NOT NULL REFERENCES cameras ON DELETE CASCADE
    ) STRICT, WITHOUT ROWID;

    CREATE TABLE time_zones (
        path_camera TEXT PRIMARY KEY,  -- the Camera.id that a file's path suggests
        name TEXT NOT NULL,  -- that camera's name, as an ASCII string literal
        zone TEXT NOT NULL  -- of its last scan, or empty for that of the machine
    ) STRICT, WITHOUT ROWID;

    CREATE TABLE recordings (  -- one video stream of one file
        id INTEGER PRIMARY KEY,
        camera_id INTEGER REFERENCES cameras,  -- NULL if no frame could be read
        public_id TEXT,  -- Recording.id, which for a file is its content ID
        path BLOB NOT NULL,
        stream INTEGER NOT NULL,
        start_time REAL,
        utc_offset INTEGER,  -- seconds, at start_time
        offset_change TEXT,  -- WallClock.offset_change in ISO 8601
        duration REAL NOT NULL,
        scanned_ranges TEXT NOT NULL,  -- JSON list of [start, end]
        scan_mode_id INTEGER REFERENCES scan_modes,
        is_live INTEGER NOT NULL DEFAULT 0,  -- a part of a watched stream, whose name is in path
        error TEXT,
        path_camera TEXT,  -- if camera_id is NULL, the Camera.id that its path suggests
        options_key TEXT,  -- a digest of the scan's options; NULL unless it read the whole file
        result_key TEXT  -- its cached scan and its threshold
    ) STRICT;
    CREATE INDEX recordings_by_path ON recordings (path, stream);
    CREATE INDEX recordings_by_public_id ON recordings (public_id, start_time);
    CREATE INDEX recordings_by_time ON recordings (camera_id, start_time);
    CREATE INDEX recordings_with_errors ON recordings (path) WHERE error NOT NULL;

    CREATE TABLE results (
        recording_id INTEGER PRIMARY KEY REFERENCES recordings ON DELETE CASCADE,
        json BLOB NOT NULL  -- a line of `detect --json`, compressed with Zstandard
    ) STRICT;

    CREATE TABLE scan_modes (
        id INTEGER PRIMARY KEY,
        guarantee REAL NOT NULL,  -- of a quick scan in seconds, or 0
        has_tracks INTEGER NOT NULL,
        area BLOB NOT NULL,  -- bits of AREA_SHAPE cells of the frame, or empty for all of it
        UNIQUE (guarantee, has_tracks, area)
    ) STRICT;

    CREATE TABLE coverage (  -- ranges of one scan mode are disjoint, and merged across recordings
        camera_id INTEGER NOT NULL REFERENCES cameras,
        scan_mode_id INTEGER NOT NULL REFERENCES scan_modes,
        start_time REAL NOT NULL,
        end_time REAL NOT NULL,
        PRIMARY KEY (camera_id, scan_mode_id, start_time)
    ) STRICT, WITHOUT ROWID;

    CREATE TABLE tracks (  -- each belongs to the recording in which it starts
        id INTEGER PRIMARY KEY,
        recording_id INTEGER NOT NULL REFERENCES recordings ON DELETE CASCADE,
        camera_id INTEGER NOT NULL REFERENCES cameras,
        public_id TEXT NOT NULL,
        time REAL,
        start REAL NOT NULL,
        end REAL NOT NULL,
        peak REAL NOT NULL,
        score REAL NOT NULL,
        x INTEGER NOT NULL,  -- the box at the peak
        y INTEGER NOT NULL,
        width INTEGER NOT NULL,
        height INTEGER NOT NULL,
        trajectory BLOB NOT NULL  -- see trajectory_codec.py
    ) STRICT;
    CREATE INDEX tracks_by_recording ON tracks (recording_id, end);

    CREATE TABLE track_blocks (  -- derived from tracks; start_time is NULL while it is stale
        id INTEGER PRIMARY KEY,  -- tracks.id >> TRACK_BLOCK_BITS
        start_time REAL,
        end_time REAL,
        records BLOB
    ) STRICT;
    CREATE INDEX track_blocks_by_time ON track_blocks (start_time, end_time);
    CREATE TRIGGER track_inserted AFTER INSERT ON tracks BEGIN
        INSERT INTO track_blocks (id) VALUES (new.id >> 7)
        ON CONFLICT DO UPDATE SET start_time = NULL, records = NULL;
    END;
    CREATE TRIGGER track_updated AFTER UPDATE ON tracks BEGIN
        UPDATE track_blocks SET start_time = NULL, records = NULL WHERE id = old.id >> 7;
    END;
    CREATE TRIGGER track_deleted AFTER DELETE ON tracks BEGIN
        UPDATE track_blocks SET start_time = NULL, records = NULL WHERE id = old.id >> 7;
    END;

    CREATE TABLE events (
        id INTEGER PRIMARY KEY,
        recording_id INTEGER NOT NULL REFERENCES recordings ON DELETE CASCADE,
        public_id TEXT NOT NULL,
        time REAL,
        start REAL NOT NULL,
        end REAL NOT NULL,
        peak REAL NOT NULL,
        score REAL NOT NULL,
        x INTEGER NOT NULL,
        y INTEGER NOT NULL,
        width INTEGER NOT NULL,
        height INTEGER NOT NULL,
        cue TEXT NOT NULL,
        reason TEXT NOT NULL,
        track_ids TEXT NOT NULL  -- JSON list of Event.objects
    ) STRICT;
    CREATE INDEX events_by_recording ON events (recording_id);

    CREATE TABLE clips (  -- the files that `watch` saves of an event, once it has closed
        event_id TEXT NOT NULL PRIMARY KEY,
        camera_id INTEGER NOT NULL REFERENCES cameras ON DELETE CASCADE,
        path BLOB NOT NULL,
        snapshot_path BLOB,
        start_time REAL NOT NULL,
        end_time REAL NOT NULL
    ) STRICT;
    CREATE INDEX clips_by_time ON clips (camera_id, start_time);

    CREATE TABLE thumbnails (
        recording_id INTEGER NOT NULL REFERENCES recordings ON DELETE CASCADE,
        public_id TEXT NOT NULL,  -- of a track or an event
        position_hash INTEGER NOT NULL,  -- of its first time and box
        image BLOB NOT NULL,  -- WebP
        UNIQUE (public_id, recording_id)
    ) STRICT;
    CREATE INDEX thumbnails_by_recording ON thumbnails (recording_id);

    CREATE TABLE view_thumbnails (
        camera_id INTEGER PRIMARY KEY REFERENCES cameras ON DELETE CASCADE,
        time REAL,  -- the end of the recording that it is from
        image BLOB NOT NULL  -- JPEG
    ) STRICT;

    CREATE TABLE changes (  -- each belongs to the recording in which it was logged
        id INTEGER PRIMARY KEY,
        recording_id INTEGER NOT NULL REFERENCES recordings ON DELETE CASCADE,
        is_provisional INTEGER NOT NULL,  -- the next recording's log may supersede it
        before REAL NOT NULL,  -- seconds, as in SceneChange; negative in an earlier recording
        onset REAL NOT NULL,
        after REAL NOT NULL,
        kind TEXT NOT NULL,
        flags INTEGER NOT NULL,
        left REAL NOT NULL,  -- the bounds of planes, as fractions of the frame
        top REAL NOT NULL,
        right REAL NOT NULL,
        bottom REAL NOT NULL,
        row_count INTEGER NOT NULL,
        column_count INTEGER NOT NULL,
        planes BLOB NOT NULL
    ) STRICT;
    CREATE INDEX changes_by_recording ON changes (recording_id, left, top, right, bottom);

    CREATE TABLE snapshots (  -- as in Snapshot, and otherwise like changes
        id INTEGER PRIMARY KEY,
        recording_id INTEGER NOT NULL REFERENCES recordings ON DELETE CASCADE,
        is_provisional INTEGER NOT NULL,
        start REAL NOT NULL,
        end REAL NOT NULL,
        opens_span INTEGER NOT NULL,
        left REAL NOT NULL,
        top REAL NOT NULL,
        right REAL NOT NULL,
        bottom REAL NOT NULL,
        row_count INTEGER NOT NULL,
        column_count INTEGER NOT NULL,
        levels BLOB NOT NULL,  -- not compressed, because a search reads them all
        ages BLOB NOT NULL  -- compressed with Zstandard
    ) STRICT;
    CREATE INDEX snapshots_by_recording ON snapshots (recording_id);

    CREATE TABLE verdicts (  -- keyed by content, so they outlive a rescan; a higher id is newer
        id INTEGER PRIMARY KEY,
        content_id TEXT NOT NULL,
        size_bytes INTEGER,
        start REAL NOT NULL,
        end REAL NOT NULL,
        is_normal INTEGER NOT NULL,
        region TEXT NOT NULL,  -- JSON list of [time, x, y, width, height]
        UNIQUE (content_id, start, end, region)
    ) STRICT;

    -- The remaining tables are a cache.
    CREATE TABLE files (
        location BLOB PRIMARY KEY,  -- Source.location
        fingerprint TEXT NOT NULL,  -- the size and the modification time
        content_id TEXT NOT NULL
    ) STRICT, WITHOUT ROWID;
    CREATE INDEX files_by_content ON files (content_id);

    CREATE TABLE cache_entries (
        content_id TEXT NOT NULL,
        settings TEXT NOT NULL,  -- a digest of the model or the training options
        name TEXT NOT NULL,
        version INTEGER NOT NULL,
        metadata TEXT NOT NULL,  -- JSON
        arrays BLOB,  -- safetensors, compressed with Zstandard
        UNIQUE (content_id, settings, name)
    ) STRICT;

    CREATE TABLE checkpoints (  -- as in Checkpoint
        version TEXT NOT NULL,  -- of fastad
        settings TEXT NOT NULL,
        scan_id TEXT PRIMARY KEY,
        track_id_prefix TEXT NOT NULL,
        is_quick INTEGER NOT NULL,
        end REAL NOT NULL,
        state BLOB NOT NULL
    ) STRICT;

    CREATE TABLE runs (  -- the calls of `index` that would change nothing if they were repeated
        key TEXT PRIMARY KEY,
        model_names TEXT NOT NULL,
        input_count INTEGER NOT NULL,
        errors TEXT NOT NULL  -- JSON object, by path
    ) STRICT;
    """,
    """
    CREATE TABLE embeddings (
        track_id INTEGER PRIMARY KEY REFERENCES tracks ON DELETE CASCADE,
        label TEXT NOT NULL,
        is_from_thumbnail INTEGER NOT NULL,
        vectors BLOB NOT NULL  -- see encode_vectors
    ) STRICT;
    CREATE INDEX embedding_labels ON embeddings (track_id, label);  -- far smaller than the table
    CREATE INDEX embeddings_from_thumbnails ON embeddings (track_id) WHERE is_from_thumbnail;

    CREATE TABLE encoder (  -- the one that computed all embeddings
        name TEXT NOT NULL,  -- as a JSON string, since it may be a path
        id TEXT NOT NULL,
        dimension INTEGER NOT NULL
    ) STRICT;
    """,
    """
    CREATE TABLE event_verdicts (  -- a changed verdict is a new row, and an ID is never reused
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        event_id TEXT NOT NULL UNIQUE,
        camera_id INTEGER NOT NULL,
        is_normal INTEGER NOT NULL,
        time REAL NOT NULL,  -- at which it was given
        revision INTEGER NOT NULL DEFAULT 0,  -- increases when signature follows an open event
        signature BLOB  -- a copy of the event's, since a rescan can remove that
    ) STRICT;
    CREATE INDEX event_verdicts_by_camera ON event_verdicts (camera_id, id, revision);

    CREATE TABLE event_signatures (  -- those of earlier versions are added by the first verdict
        id INTEGER PRIMARY KEY REFERENCES events ON DELETE CASCADE,
        signature BLOB NOT NULL  -- one record of SIGNATURE_DTYPE
    ) STRICT;

    CREATE TABLE silenced_events (  -- those that raised no alert, because of a verdict on another
        event_id TEXT NOT NULL PRIMARY KEY,
        verdict_id INTEGER NOT NULL REFERENCES event_verdicts ON DELETE CASCADE
    ) STRICT;
    CREATE INDEX silenced_events_by_verdict ON silenced_events (verdict_id);

    CREATE TABLE inbox (  -- triggers keep a row for each event, so that a page is an index lookup
        id INTEGER PRIMARY KEY,  -- events.id
        event_id TEXT NOT NULL,  -- events.public_id
        camera_id INTEGER NOT NULL,
        score REAL NOT NULL,
        time REAL NOT NULL,  -- 0 if it is unknown
        is_open INTEGER NOT NULL DEFAULT 0,
        is_silenced INTEGER NOT NULL DEFAULT 0,
        is_normal INTEGER,  -- NULL if it has no verdict
        status TEXT NOT NULL AS (CASE
            WHEN is_normal THEN 'normal' WHEN NOT is_normal THEN 'incident'
            WHEN is_silenced THEN 'silenced' ELSE 'new'
        END) STORED
    ) STRICT;
    INSERT INTO inbox (id, event_id, camera_id, score, time)
    SELECT events.id, events.public_id, camera_id, score, coalesce(time, 0)
    FROM events JOIN recordings ON recordings.id = recording_id;
    CREATE INDEX inbox_by_event ON inbox (event_id);
    CREATE INDEX inbox_by_score ON inbox (status, score, event_id);
    CREATE INDEX inbox_by_time ON inbox (status, time, event_id);
    CREATE INDEX inbox_by_camera_score ON inbox (camera_id, status, score, event_id);
    CREATE INDEX inbox_by_camera_time ON inbox (camera_id, status, time, event_id);
    CREATE INDEX inbox_open_events ON inbox (camera_id) WHERE is_open;
    CREATE TRIGGER event_inserted AFTER INSERT ON events BEGIN
        INSERT INTO inbox (id, event_id, camera_id, score, time, is_silenced, is_normal)
        SELECT new.id, new.public_id, camera_id, new.score, coalesce(new.time, 0),
            EXISTS (SELECT 1 FROM silenced_events WHERE event_id = new.public_id),
            (SELECT is_normal FROM event_verdicts WHERE event_id = new.public_id)
        FROM recordings WHERE id = new.recording_id;
    END;
    CREATE TRIGGER event_deleted AFTER DELETE ON events BEGIN
        DELETE FROM inbox WHERE id = old.id;
        DELETE FROM silenced_events WHERE event_id = old.public_id
        AND NOT EXISTS (SELECT 1 FROM inbox WHERE event_id = old.public_id);
    END;
    CREATE TRIGGER verdict_inserted AFTER INSERT ON event_verdicts BEGIN
        UPDATE inbox SET is_normal = new.is_normal WHERE event_id = new.event_id;
    END;
    CREATE TRIGGER verdict_deleted AFTER DELETE ON event_verdicts BEGIN
        UPDATE inbox SET is_normal = NULL WHERE event_id = old.event_id;
    END;
    CREATE TRIGGER silenced_event_inserted AFTER INSERT ON silenced_events BEGIN
        UPDATE inbox SET is_silenced = 1 WHERE event_id = new.event_id;
    END;
    CREATE TRIGGER silenced_event_deleted AFTER DELETE ON silenced_events BEGIN
        UPDATE inbox SET is_silenced = 0 WHERE event_id = old.event_id;
    END;

    CREATE TABLE pruned_periods (  -- the bounds of all that retention has deleted of a camera
        camera_id INTEGER PRIMARY KEY,
        start_time REAL NOT NULL,
        end_time REAL NOT NULL
    ) STRICT;

    CREATE TABLE retention_start (  -- one row, which the first `serve` with cameras writes
        recording_id INTEGER NOT NULL  -- the first that its default limits apply to
    ) STRICT;

    CREATE TABLE inbox_counts (  -- derived from inbox
        camera_id INTEGER NOT NULL,
        status TEXT NOT NULL,
        event_count INTEGER NOT NULL,
        change_count INTEGER NOT NULL DEFAULT 1,  -- only increases
        PRIMARY KEY (camera_id, status)
    ) STRICT, WITHOUT ROWID;
    INSERT INTO inbox_counts (camera_id, status, event_count)
    SELECT camera_id, status, count(*) FROM inbox GROUP BY camera_id, status;
    CREATE TRIGGER inbox_inserted AFTER INSERT ON inbox BEGIN
        INSERT INTO inbox_counts VALUES (new.camera_id, new.status, 1, 1)
        ON CONFLICT DO UPDATE SET event_count = event_count + 1, change_count = change_count + 1;
    END;
    CREATE TRIGGER inbox_updated AFTER UPDATE ON inbox BEGIN
        INSERT INTO inbox_counts
        VALUES (old.camera_id, old.status, -1, 1), (new.camera_id, new.status, 1, 1)
        ON CONFLICT DO UPDATE
        SET event_count = event_count + excluded.event_count, change_count = change_count + 1;
    END;
    CREATE TRIGGER inbox_deleted AFTER DELETE ON inbox BEGIN
        UPDATE inbox_counts SET event_count = event_count - 1, change_count = change_count + 1
        WHERE camera_id = old.camera_id AND status = old.status;
    END;
    """,
]

TRACK_BLOCK_BITS = 7  # as in the triggers on `tracks`
AREA_SHAPE = 60, 80  # rows and columns of `scan_modes.area`
