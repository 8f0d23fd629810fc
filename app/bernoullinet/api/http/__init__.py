"""HTTP infrastructure shared by the routes: resource limits, request bodies, responses and problem documents."""
