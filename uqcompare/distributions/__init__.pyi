from .categorical import Categorical as Categorical
from .continuous import Continuous as Continuous
from .mixture import Mixture as Mixture
from .normal import Normal as Normal
from .pooling import Distribution as Distribution
from .pooling import pool as pool
from .quantiles import Quantiles as Quantiles
from .recalibrated import Recalibrated as Recalibrated
