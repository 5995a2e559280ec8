from .advice import Advice as Advice
from .advice import advise as advise
from .landscapes import Landscape as Landscape
from .landscapes import landscape as landscape
from .shots import measurement_variance as measurement_variance
from .variance import GradientVariance as GradientVariance
from .variance import gradient_variance as gradient_variance
