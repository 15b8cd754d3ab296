import { ILayoutRestorer, type JupyterFrontEndPlugin } from '@jupyterlab/application';
import { ICommandPalette, IThemeManager, WidgetTracker } from '@jupyterlab/apputils';

import { DashboardWidget } from '../dashboard';
import { Commands, IRayLab } from '../tokens';

export const dashboardPlugin: JupyterFrontEndPlugin<void> = {
  id: 'raylab-ext:dashboard',
  description: "Opens Ray's dashboard in a tab.",
  autoStart: true,
  requires: [IRayLab],
  optional: [IThemeManager, ILayoutRestorer, ICommandPalette],
  activate: (
    { commands, shell },
    { api, model }: IRayLab,
    themes: IThemeManager | null,
    restorer: ILayoutRestorer | null,
    palette: ICommandPalette | null
  ) => {
    const tracker = new WidgetTracker<DashboardWidget>({ namespace: 'raylab-dashboard' });
    commands.addCommand(Commands.openDashboard, {
      label: 'Open Ray Dashboard',
      execute: async () => {
        let widget = tracker.find(() => true);
        if (!widget) {
          widget = new DashboardWidget(api.dashboardUrl(), model, themes);
          shell.add(widget, 'main');
          await tracker.add(widget);
        }
        shell.activateById(widget.id);
      }
    });
    palette?.addItem({ command: Commands.openDashboard, category: 'Ray' });
    void restorer?.restore(tracker, { command: Commands.openDashboard, name: () => 'local' });
  }
};
