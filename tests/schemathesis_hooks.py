"""Keeps generated requests from reaching beyond the server, or from spoiling the run."""

import os
from typing import Any

import schemathesis


@schemathesis.hook
def before_call(_context: schemathesis.HookContext, case: Any, _options: dict[str, Any]) -> None:
    # The server would send messages to whatever address was made up.
    if isinstance(case.body, dict) and isinstance(case.body.get("url"), str):
        case.body["url"] = os.environ["RECEIVER"]
    # Revoking the run's own token would turn every later answer into a 401.
    if (
        case.path == "/api/v1/tokens/{id}"
        and str(case.path_parameters.get("id")).lstrip("+0") == "1"
    ):
        case.path_parameters["id"] = 2
    # Deleting the organisation would too.
    if case.path == "/api/v1/organisation" and case.method == "DELETE":
        case.query = {"name": "\n"}
    if isinstance(case.query, dict) and str(case.query.get("wait_seconds")).isdigit():
        case.query["wait_seconds"] = 0
