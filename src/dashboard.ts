import { MainAreaWidget, type IThemeManager } from '@jupyterlab/apputils';
import { IFrame, ToolbarButton, launchIcon, refreshIcon } from '@jupyterlab/ui-components';

import { rayIcon } from '../ui/icons';
import type { RayModel, State } from './model';

/** Ray's dashboard in a tab. It follows the theme, and reloads when the cluster is replaced. */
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
    this.title.label = clusterId === 'local' ? 'Ray Dashboard' : `Ray Dashboard: ${clusterId}`;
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
      // The first snapshot describes the cluster that the frame has already loaded.
      const isFirstSnapshot = before.connection === 'connecting';
      if (!isFirstSnapshot && this._runningLifetime(before) !== this._runningLifetime(after)) {
        this._load();
      }
    }, this);
    this._load();
  }

  private get _frame(): HTMLIFrameElement {
    return this.content.node.querySelector('iframe')!;
  }

  private _runningLifetime({ clusters }: State): string | undefined {
    const cluster = clusters.find(({ id }) => id === this.clusterId);
    return cluster?.state === 'running' ? cluster.lifetime_id : undefined;
  }

  private _currentUrl(): string {
    const theme = this._themes?.theme;
    const isLight = !theme || this._themes.isLight(theme);
    let page = '';
    try {
      page = this._frame.contentWindow?.location.hash ?? '';
    } catch {
      // The frame shows the browser's own error page, which can't be read.
    }
    return `${this._url}?theme=${isLight ? 'light' : 'dark'}${page}`;
  }

  private _load(): void {
    const url = this._currentUrl();
    // Replace the frame, because setting `src` does not reload it if only the fragment differs.
    const frame = this._frame.cloneNode() as HTMLIFrameElement;
    frame.src = url;
    this._frame.replaceWith(frame);
  }
}
