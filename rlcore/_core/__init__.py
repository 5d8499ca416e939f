"""The C++ extension's names, which src/bind/ defines and __init__.pyi describes."""

import importlib
import pkgutil

# In the root of a checkout this folder hides the installed package, which has the extension.
__path__ = pkgutil.extend_path(__path__, __name__)

_names = vars(importlib.import_module(f"{__name__}.extension"))
globals().update({name: value for name, value in _names.items() if not name.startswith("__")})
