"""Weakly supervised MIL models, each with its published loss and optimizer."""

from cade.models.base import MILModel
from cade.models.mist import Mist
from cade.models.rtfm import Rtfm
from cade.models.sultani import Sultani
from cade.models.urdmu import UrDmu

MODEL_CLASSES: dict[str, type[MILModel]] = {
    "sultani": Sultani,
    "mist": Mist,
    "rtfm": Rtfm,
    "urdmu": UrDmu,
}
