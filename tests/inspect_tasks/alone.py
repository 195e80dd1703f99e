"""Runs a task under Inspect alone, in Inspect's environment, and prints each sample's scores."""

import json
import sys

from inspect_ai import eval

(log,) = eval(**json.loads(sys.argv[1]), display="none", ctl_server=False)
assert log.status == "success", log.error
scores = {str(one.id): {name: score.value for name, score in one.scores.items()} for one in log.samples}
print(json.dumps(scores))
