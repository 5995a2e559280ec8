from .fit import write_fit_report as write_fit_report
from .study import write_report as write_report
