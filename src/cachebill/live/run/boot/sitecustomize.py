"""Python imports this at start-up, since `cachebill run` puts its folder first on PYTHONPATH.

Any version of Python may read it, also one that has no cachebill. That one keeps to the proxy.
"""

import os
import sys

_folder = os.path.dirname(__file__)  # noqa: PTH120
sys.path[:] = [entry for entry in sys.path if entry != _folder]
_own = sys.modules.pop(__name__)
try:
    __import__("sitecustomize")  # the one that this file hides
except ImportError as error:
    if getattr(error, "name", "sitecustomize") != "sitecustomize":
        raise
finally:
    sys.modules.setdefault("sitecustomize", _own)
    try:
        from cachebill.live.run.child import prepare

        prepare()
    except (ImportError, SyntaxError):
        pass
