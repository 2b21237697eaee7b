"""The federation router: which sub-clusters serve a request."""
