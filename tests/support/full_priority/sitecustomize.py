"""Python imports this module in the processes that tests start, since it is on `PYTHONPATH`.

The daemon makes reports in a process of the lowest priority. Beside other tests, that process would
get so little of the processor that requests for a report would time out.
"""

import os

os.nice = lambda increment: 0
