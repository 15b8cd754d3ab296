import { MainAreaWidget, type IThemeManager } from '@jupyterlab/apputils';
import { IFrame, ToolbarButton, launchIcon, refreshIcon } from '@jupyterlab/ui-components';

import { rayIcon } from '../ui/common/icons';
import { clusterName } from '../ui/records/wording';
import type { RayModel, State } from './model';

/**
 * Ray's dashboard in a tab.
 *
 * It follows the theme and reloads when the cluster is replaced. It stays on the same page through
 * both, and through a reload of JupyterLab.
 */
export class DashboardWidget extends MainAreaWidget<IFrame> {
  constructor(
    readonly clusterId: string,
    private readonly _url: string,
    model: RayModel,
    private readonly _themes: IThemeManager | null
  ) {
    super({
      content: new IFrame({
        sandbox: ['allow-scripts', 'allow-same-origin', 'allow-popups', 'allow-downloads']
      })
    });
    this.id = `raylab-dashboard-${encodeURIComponent(clusterId)}`;
    this.addClass('raylab-Dashboard');
    this._setLabel(model.state);
    this.title.icon = rayIcon;
    this.title.closable = true;
    this._frame.title = 'Ray dashboard';
    this.toolbar.addItem(
      'reload',
      new ToolbarButton({ icon: refreshIcon, tooltip: 'Reload', onClick: () => this._load() })
    );
    this.toolbar.addItem(
      'browser',
      new ToolbarButton({
        icon: launchIcon,
        label: 'Open in a browser tab',
        onClick: () => window.open(this._currentUrl(), '_blank', 'noopener')
      })
    );
    _themes?.themeChanged.connect(this._load, this);
    model.changed.connect((_, { before, after }) => {
      this._setLabel(after);
      // The first snapshot describes the cluster that the frame has already loaded.
      const isFirstSnapshot = before.connection === 'connecting';
      if (!isFirstSnapshot && this._runningLifetime(before) !== this._runningLifetime(after)) {
        this._load();
      }
    }, this);
    // Ray changes pages without an event that can be heard here, so the page is read at the end.
    this._page = sessionStorage.getItem(this._url) ?? '';
    sessionStorage.removeItem(this._url);
    window.addEventListener('beforeunload', this._savePage);
    this._load();
  }

  dispose(): void {
    window.removeEventListener('beforeunload', this._savePage);
    super.dispose();
  }

  private get _frame(): HTMLIFrameElement {
    return this.content.node.querySelector('iframe')!;
  }

  /** A cluster that has gone keeps the name that it last had. */
  private _setLabel({ clusters }: State): void {
    const cluster = clusters.find(({ id }) => id === this.clusterId);
    if (this.clusterId === 'local' && !cluster?.private) {
      this.title.label = 'Ray Dashboard';
    } else if (cluster || !this.title.label) {
      this.title.label = `Ray Dashboard: ${cluster ? clusterName(cluster) : this.clusterId}`;
    }
  }

  private _runningLifetime({ clusters }: State): string | undefined {
    const cluster = clusters.find(({ id }) => id === this.clusterId);
    return cluster?.state === 'running' ? cluster.lifetime_id : undefined;
  }

  private _currentUrl(): string {
    const theme = this._themes?.theme;
    const isLight = !theme || this._themes.isLight(theme);
    return `${this._url}?theme=${isLight ? 'light' : 'dark'}${this._currentPage()}`;
  }

  private _currentPage(): string {
    try {
      const location = this._frame.contentWindow?.location;
      // A frame is blank until its document has arrived.
      if (location && location.href !== 'about:blank') {
        this._page = location.hash;
      }
    } catch {
      // The frame shows the browser's own error page, which can't be read.
    }
    return this._page;
  }

  private _load(): void {
    const url = this._currentUrl();
    // Replace the frame, because setting `src` does not reload it if only the fragment differs.
    const frame = this._frame.cloneNode() as HTMLIFrameElement;
    frame.src = url;
    this._frame.replaceWith(frame);
  }

  private readonly _savePage = () => sessionStorage.setItem(this._url, this._currentPage());
  /** The fragment that the frame was last seen with. */
  private _page: string;
}
