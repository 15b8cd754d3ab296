import { ILabShell, ILayoutRestorer, type JupyterFrontEndPlugin } from '@jupyterlab/application';
import { ICommandPalette, IThemeManager, WidgetTracker } from '@jupyterlab/apputils';

import { DashboardWidget } from '../dashboard';
import { Commands, IRayLab } from '../tokens';

export const dashboardPlugin: JupyterFrontEndPlugin<void> = {
  id: 'raylab-ext:dashboard',
  description: "Opens Ray's dashboard in a tab.",
  autoStart: true,
  requires: [IRayLab],
  optional: [ILabShell, IThemeManager, ILayoutRestorer, ICommandPalette],
  activate: (
    { commands },
    { api, model, choices }: IRayLab,
    shell: ILabShell | null,
    themes: IThemeManager | null,
    restorer: ILayoutRestorer | null,
    palette: ICommandPalette | null
  ) => {
    const tracker = new WidgetTracker<DashboardWidget>({ namespace: 'raylab-dashboard' });
    commands.addCommand(Commands.openDashboard, {
      label: 'Open Ray Dashboard',
      execute: async args => {
        const shownId = choices.cluster?.id ?? model.state.current ?? 'local';
        const id = typeof args.id === 'string' ? args.id : shownId;
        if (!shell) {
          // Jupyter Notebook shows one document per page, so the dashboard gets a browser tab.
          window.open(api.dashboardUrl(id), '_blank', 'noopener');
          return;
        }
        let widget = tracker.find(({ clusterId }) => clusterId === id);
        if (!widget) {
          widget = new DashboardWidget(id, api.dashboardUrl(id), model, themes);
          shell.add(widget, 'main');
          await tracker.add(widget);
        }
        shell.activateById(widget.id);
      }
    });
    palette?.addItem({ command: Commands.openDashboard, category: 'Ray' });
    void restorer?.restore(tracker, {
      command: Commands.openDashboard,
      args: widget => ({ id: widget.clusterId }),
      name: widget => widget.clusterId
    });
  }
};
