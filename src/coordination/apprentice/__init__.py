"""A novice that learns from the expert's answers, and the ways in which it may ask."""

from coordination.apprentice._apprentice import Apprentice
from coordination.apprentice._asking import ALONE, ALWAYS, NOVICE, Trials, Way, step_figures
