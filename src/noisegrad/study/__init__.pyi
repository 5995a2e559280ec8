from .results import Analysis as Analysis
from .results import Description as Description
from .results import Results as Results
from .study import Study as Study
