"""`bernoullinet serve`, with bugs that a request triggers once, by sending a method's name as its X-Request-Id."""

import sys

from bernoullinet.api.middleware.access import AccessControl
from bernoullinet.api.serving.predict_requests import JsonPredictionRequest
from bernoullinet.cli import main


def inject_bug(owner, method_name, get_context):
    original = getattr(owner, method_name)

    def raise_once(*arguments):
        if get_context(*arguments).id != method_name.encode():
            return original(*arguments)
        setattr(owner, method_name, original)
        raise KeyError(f"bug in {method_name}")

    setattr(owner, method_name, raise_once)


if __name__ == "__main__":
    inject_bug(AccessControl, "authorize", lambda _, context: context)
    inject_bug(JsonPredictionRequest, "get_features", lambda request: request.context)
    inject_bug(JsonPredictionRequest, "build_response", lambda request, *_: request.context)
    sys.exit(main())
