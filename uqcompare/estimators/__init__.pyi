from .estimator import Classifier as Classifier
from .estimator import Estimator as Estimator
from .estimator import Regressor as Regressor
