"""The Jupyter server extension: routes, the dashboard proxy and the events socket."""
