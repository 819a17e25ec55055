from .real import TASKS as TASKS
from .real import load as load
from .simulated import trajectories as trajectories
from .simulated import tyre as tyre
from .simulated import tyre_friction as tyre_friction
from .simulated import wave as wave
from .simulated import wave_mean as wave_mean
from .simulated import wave_std as wave_std
