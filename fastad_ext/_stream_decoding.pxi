# The loop that passes packets to a decoder, and the record that it yields for each frame.

# The start of an HEVC video parameter set (VPS) that declares one temporal layer. With more layers,
# a "non-reference" frame may be a reference for a higher layer.
cdef bytes SINGLE_LAYER_VPS_PREFIX = bytes.fromhex("40010c01ffff")


@cython.final
cdef class DecoderOutput:
    """A decoded or skipped frame, before its time in seconds is assigned.

    Attributes:
        image: The transformed frame, or None if the frame was skipped.
        pts: The timestamp in time-base units, or None if it is missing or an outlier.
        duration: The frame duration in time-base units, or 0 if unknown.
        is_corrupt: Whether the frame is corrupt, or may be predicted from a corrupt frame.
        lost_frame_count: The frames lost directly before it, in a stream without timestamps.
        is_keyframe: Whether it is a keyframe.
        follows_corrupt_gop: Whether it shows that the previous GOP is probably corrupt.
        is_smoothed: Whether it arrived in a burst, so that `pts` is an estimate.
    """

    cdef public object image, pts, duration, lost_frame_count
    cdef public bint is_corrupt, is_keyframe, follows_corrupt_gop, is_smoothed

    def __init__(self, image, pts, duration=0, bint is_corrupt=False, lost_frame_count=0,
                 bint is_keyframe=False, bint follows_corrupt_gop=False):
        self.image, self.pts, self.duration = image, pts, duration
        self.is_corrupt, self.lost_frame_count = is_corrupt, lost_frame_count
        self.is_keyframe, self.follows_corrupt_gop = is_keyframe, follows_corrupt_gop

    @classmethod
    def __class_getitem__(cls, image_type):
        return GenericAlias(cls, image_type)


@cython.final
cdef class PacketDecoder:
    """Decodes the packets of one video stream, skips frames, and tracks corruption.

    Args:
        media: The `MediaStream`.
        context: The configured codec context that decodes it.
        convert_frame: Returns the image of a PyAV frame that is not skipped.

    Attributes:
        silent_detector: The `SilentCorruptionDetector` that receives packets and images, or None.
    """

    cdef public object silent_detector
    cdef object context, convert_frame
    cdef CorruptionTracker tracker
    cdef bint is_hevc, is_intra_only, is_timed_by_index, is_timed_by_dts, can_skip_nonref
    cdef bint is_interlaced  # if so, a packet may hold only one field
    cdef object lost_count, lost_count_at_keyframe

    def __cinit__(self, media, context, convert_frame):
        self.context, self.convert_frame = context, convert_frame
        self.tracker = CorruptionTracker(media, context)
        self.is_hevc, self.is_intra_only = context.name == "hevc", context.codec.intra_only
        self.is_timed_by_index = not media.has_timestamps
        self.is_timed_by_dts = media.is_timed_by_dts
        # A frame that is timed by DTS gets the DTS of the packet that makes the decoder output it,
        # so skipping one frame would shift the timestamps of others.
        self.can_skip_nonref = not self.is_timed_by_dts and (
            context.name == "h264"
            or (self.is_hevc and SINGLE_LAYER_VPS_PREFIX in (context.extradata or b""))
        )
        self.lost_count = self.lost_count_at_keyframe = 0

    def reset(self):
        """Flush the decoder and clear the corruption state, as a seek requires."""
        self.context.flush_buffers()
        self.tracker.reset()
        self.lost_count = self.lost_count_at_keyframe = 0

    def decode(self, packets):
        """Yield a `DecoderOutput` for each frame, and None wherever corruption or a loss is found.

        Args:
            packets: Pairs of a packet and its PTS if the frame may be skipped, or else None. In a
                stream without timestamps, a keyframe's `opaque` may count the frames lost before
                it.
        """
        cdef set skipped_pts = set()
        cdef bint is_skipping = False, has_output = False, has_corruption, is_lost
        context, decode_packet = self.context, self.context.decode
        context.flags &= ~Flags.output_corrupt
        for packet, skip_pts in chain(packets, [(None, None)]):
            if self.is_interlaced:
                skip_pts = None
            if skip_pts is not None:
                skipped_pts.add(skip_pts)
                if self.is_intra_only:
                    continue
            if self.can_skip_nonref and is_skipping != (skip_pts is not None):
                is_skipping = not is_skipping
                context.skip_frame = "NONREF" if is_skipping else "DEFAULT"
            has_corruption = False
            if packet is not None:
                has_corruption = self.tracker.check_packet(packet, skip_pts is not None)
                if self.silent_detector is not None:
                    self.silent_detector.add_packet(packet)
                if self.is_timed_by_index and packet.is_keyframe:
                    self.lost_count_at_keyframe += get_lost_frame_count(packet)
                    if self.is_intra_only and packet.is_corrupt:  # its decoder would report nothing
                        self.lost_count += 1
                        yield None
                        continue
            try:
                frames = decode_packet(packet)
            except FFmpegError:
                skipped_pts.discard(skip_pts)
                is_lost = self.tracker.record_decode_error(packet)
                self.lost_count += is_lost and self.is_timed_by_index
                frames, has_corruption = [], is_lost or has_corruption
            if has_corruption:
                yield None
            if not has_output and frames:
                # From now on, HEVC outputs frames with a missing reference, flagged as corrupt.
                has_output = True
                if self.is_hevc:
                    context.flags |= Flags.output_corrupt
            for frame in frames:
                if self.tracker.detect_loss_before(frame):
                    yield None
                for output in self.list_outputs(frame, skipped_pts):
                    yield output
        if self.tracker.detect_loss_before(None):
            yield None

    cdef list list_outputs(self, frame, set skipped_pts):
        """Return the skipped frames before `frame`, then `frame`; remove all from `skipped_pts`."""
        cdef list outputs = []
        cdef bint was_corrupt = self.tracker.is_error_propagating
        cdef DecoderOutput output = DecoderOutput.__new__(DecoderOutput)
        output.is_corrupt = self.tracker.check_frame(frame)
        output.is_keyframe, output.duration = frame.key_frame, frame.duration
        if not self.is_timed_by_index:
            output.pts = frame.dts if self.is_timed_by_dts else frame.pts
        self.is_interlaced = self.can_skip_nonref and frame.interlaced_frame
        while output.pts is not None and skipped_pts:
            earliest_pts = min(skipped_pts)
            if earliest_pts >= output.pts:
                break
            skipped_pts.remove(earliest_pts)
            if self.can_skip_nonref or self.is_intra_only:
                outputs.append(DecoderOutput(None, earliest_pts, 0, was_corrupt))
        if output.pts in skipped_pts:
            skipped_pts.remove(output.pts)
        else:
            output.image = self.convert_frame(frame)
        output.lost_frame_count, self.lost_count = self.lost_count, 0
        if output.is_keyframe:
            output.lost_frame_count += self.lost_count_at_keyframe
            self.lost_count_at_keyframe = 0
        if self.silent_detector is not None:
            output.follows_corrupt_gop = self.silent_detector.add_frame(
                frame.pts, None if output.is_corrupt else output.image
            )
        outputs.append(output)
        return outputs


def get_lost_frame_count(packet):
    """Return the number of frames that `demux_elementary_stream` found missing before `packet`."""
    return packet.opaque if isinstance(packet.opaque, int) else 0
