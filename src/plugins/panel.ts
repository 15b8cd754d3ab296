import { ILayoutRestorer, type JupyterFrontEndPlugin } from '@jupyterlab/application';
import { ICommandPalette, Notification } from '@jupyterlab/apputils';
import { ILauncher } from '@jupyterlab/launcher';
import { INotebookTracker } from '@jupyterlab/notebook';

import { rayIcon } from '../../ui/common/icons';
import { ExpiryNotices } from '../expiry';
import { insertCode } from '../notebooks';
import { PanelWidget } from '../panel';
import { openComparison, openRunPage } from '../run-page';
import { Commands, IRayLab } from '../tokens';

const EXPIRY_CHECK_MS = 5000;

export const panelPlugin: JupyterFrontEndPlugin<void> = {
  id: 'raylab-ext:panel',
  description: 'Adds the Ray side panel and its commands.',
  autoStart: true,
  requires: [IRayLab, INotebookTracker],
  optional: [ILayoutRestorer, ICommandPalette, ILauncher],
  activate: (
    { commands, shell, serviceManager },
    { api, model, catalog, notebook, choices, actions }: IRayLab,
    notebooks: INotebookTracker,
    restorer: ILayoutRestorer | null,
    palette: ICommandPalette | null,
    launcher: ILauncher | null
  ) => {
    const panel = new PanelWidget({
      model,
      catalog,
      notebook,
      choices,
      actions,
      runChecks: api.doctor,
      loadHistory: api.history,
      openRun: run => openRunPage(shell, run, { api, model, actions }),
      compareRuns: runs => openComparison(shell, runs, { api, model, actions }),
      openCharts: () => void commands.execute(Commands.openCharts),
      openObjects: () => void commands.execute(Commands.openObjects),
      openDashboard: () => void commands.execute(Commands.openDashboard),
      insertMagic: () => void commands.execute(Commands.insertInit)
    });
    shell.add(panel, 'left', { rank: 250 });
    restorer?.add(panel, panel.id);

    // A cluster's time runs out with no message from the server, so this needs a timer.
    const notices = new ExpiryNotices(Notification);
    const updateNotices = () => notices.update(model.state.clusters, model.now());
    setInterval(updateNotices, EXPIRY_CHECK_MS);
    model.changed.connect(updateNotices);

    const showPanel = () => {
      if (!panel.isVisible) {
        shell.activateById(panel.id);
      }
    };
    // The panel is where the error of a failed request appears.
    const showPanelOnFailure = (succeeded: boolean) => {
      if (!succeeded) {
        showPanel();
      }
    };
    const state = () => choices.cluster?.state;
    commands.addCommand(Commands.showPanel, {
      label: args => (args.isLauncher ? 'Ray' : 'Show Ray Panel'),
      caption: 'Pick an accelerator, start Ray and watch its queue',
      icon: args => (args.isLauncher ? rayIcon : undefined),
      execute: showPanel
    });
    commands.addCommand(Commands.start, {
      label: 'Start Ray',
      isEnabled: () => !choices.currentCluster || choices.currentCluster.state === 'failed',
      execute: () => {
        showPanel();
        return actions.start();
      }
    });
    commands.addCommand(Commands.stop, {
      label: 'Stop Ray…',
      isEnabled: () => state() === 'starting' || state() === 'running',
      execute: () => actions.stop().then(showPanelOnFailure)
    });
    commands.addCommand(Commands.restart, {
      label: 'Restart Ray…',
      isEnabled: () =>
        state() === 'running' &&
        choices.cluster === choices.currentCluster &&
        !choices.cluster?.existing,
      execute: () => actions.restart().then(showPanelOnFailure)
    });
    commands.addCommand(Commands.insertInit, {
      label: 'Insert %ray_init',
      execute: async () => {
        const kernelOfNewNotebook =
          catalog.environments.find(({ available }) => available)?.name ??
          serviceManager.kernelspecs.specs?.default ??
          null;
        await insertCode(commands, notebooks, await choices.magic(), kernelOfNewNotebook);
      }
    });
    for (const name of ['showPanel', 'start', 'stop', 'restart', 'insertInit'] as const) {
      palette?.addItem({ command: Commands[name], category: 'Ray' });
    }
    launcher?.add({ command: Commands.showPanel, args: { isLauncher: true }, category: 'Other' });
  }
};
