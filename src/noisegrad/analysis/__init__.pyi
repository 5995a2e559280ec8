from .landscapes import Landscape as Landscape
from .landscapes import landscape as landscape
