"""Have the dashboard's Metrics page lead to RayLab's charts, unless Grafana serves it."""

from html import escape
from importlib import resources
from urllib.parse import urlencode

_SCRIPT = resources.files(__package__).joinpath("metrics_page.js").read_text()


def with_link_to_charts(page: bytes, base_url: str, cluster_id: str) -> bytes:
    charts = f"{base_url}lab?{urlencode({'raylab-charts': cluster_id})}"
    attributes = f'data-charts="{escape(charts)}" data-cluster="{escape(cluster_id)}"'
    return page.replace(b"</body>", f"<script {attributes}>{_SCRIPT}</script></body>".encode(), 1)
