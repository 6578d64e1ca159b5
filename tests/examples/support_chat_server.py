"""The example's application, in a process that kills itself when it has committed the refund of `CRASH_ORDER_ID`."""

import os
import signal

from support_chat import tools
from support_chat.app import app

__all__ = ["app"]

execute_sql = tools.execute_sql


def execute_sql_then_crash(statement, *parameters):
    rows = execute_sql(statement, *parameters)
    if statement.startswith("INSERT") and parameters[3] == int(os.environ["CRASH_ORDER_ID"]):
        os.kill(os.getpid(), signal.SIGKILL)
    return rows


tools.execute_sql = execute_sql_then_crash
