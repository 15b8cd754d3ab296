// Runs in Ray's dashboard. Where that asks for Prometheus and Grafana, it links to RayLab's charts.
(() => {
  const { charts, cluster } = document.currentScript.dataset;
  const link = Object.assign(document.createElement('a'), { href: charts, target: '_blank' });
  link.textContent = "Open RayLab's charts of GPUs, CPUs and memory";
  link.style.cssText = 'display:block;margin-bottom:12px;font-weight:600;color:inherit';
  link.addEventListener('click', event => {
    if (window.frameElement) {
      event.preventDefault();
      window.parent.postMessage({ raylabCharts: cluster }, location.origin);
    }
  });
  new MutationObserver(() => {
    if (!link.isConnected) {
      const alerts = [...document.querySelectorAll('.MuiAlert-message')];
      alerts.find(alert => alert.textContent.includes('Grafana'))?.prepend(link);
    }
  }).observe(document.body, { childList: true, subtree: true });
})();
