from .fit import write_fit_report as write_fit_report
from .spec import check_report as check_report
from .study import write_report as write_report
