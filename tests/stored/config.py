"""Writes a config file that has every key, and the files that it refers to."""

import tomllib
from pathlib import Path

from fastad.live import config_file

CONFIG_PATH = Path("config/fastad.toml")
ENVIRONMENT = {"GATE_PASSWORD": "p@ss/word", "CREDENTIALS_DIRECTORY": "credentials"}
_TEXT = """\
index = "cameras.index"
state = "state"
clips = "clips"
lead = "00:03"
draw = true
embed = true
encoder = "colors"
device = "cpu"
max_age = "7d"
max_size = "2GB"
home_assistant = "mqtt://broker.invalid/house"
public_url = "https://inbox.invalid/cameras"
send_notices = true
false_alarms = 2  # the default of both cameras
webhook = "http://receiver.invalid/$${literal}"

[server]
host = "127.0.0.1"
port = 8123
password = "${file:$CREDENTIALS_DIRECTORY/password.txt}"
allowed_hosts = ["inbox.invalid"]
teach = false

[cameras.gate]
url = "rtsp://guard:${GATE_PASSWORD}@camera.invalid/gate"
method = "cues"
grid = 2
exact = true
bound = 60
size = 4
warm_up = 90
timeout = 20
insecure = true
fps = 12.5
speed = 2
mqtt = "mqtt://broker.invalid/gate"
notify = ["json://phone.invalid"]
send_pictures = true
schedule = ["mon-fri 18:00-07:00"]
cooldown = "01:30"

[cameras."Back door"]
url = "../incident.mp4"
model = "../cues.model"
false_alarms = 6
webhook = []
alert_on = ["a ladder"]
ranker = "../run"
appearance = false
"""


def store_files():
    """Write `CONFIG_PATH`, with regions as the inbox saves them."""
    (directory := CONFIG_PATH.parent / "credentials").mkdir(parents=True)
    (directory / "password.txt").write_text("not a secret\n")
    CONFIG_PATH.write_text(_TEXT)
    config_file.save_regions(CONFIG_PATH, "gate", [[[0, 0], [90, 0], [0, 90]]], [[0, 0, 40, 20]])
    root = tomllib.loads(CONFIG_PATH.read_text())
    keys = set(root).union(root["server"], *root["cameras"].values())
    assert not (missing_keys := config_file._HINTS.keys() - keys), missing_keys
