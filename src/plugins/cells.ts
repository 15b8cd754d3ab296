import type { JupyterFrontEndPlugin } from '@jupyterlab/application';
import { Notification } from '@jupyterlab/apputils';
import { INotebookTracker, type NotebookPanel } from '@jupyterlab/notebook';
import { ISettingRegistry } from '@jupyterlab/settingregistry';

import { Notices } from '../notices';
import { NotebookStrips } from '../strips';
import { IRayLab } from '../tokens';

// The id names the schema, and so the file in which users' settings are stored.
const ID = 'raylab-ext:settings';

export const cellsPlugin: JupyterFrontEndPlugin<void> = {
  id: ID,
  description: "Shows each cell's Ray tasks under it, and notifies when long work ends.",
  autoStart: true,
  requires: [IRayLab, INotebookTracker, ISettingRegistry],
  activate: (
    _,
    { api, model, actions }: IRayLab,
    notebooks: INotebookTracker,
    registry: ISettingRegistry
  ) => {
    let settings = { showStrips: false, notify: false, notifyAfterSeconds: 0 };
    const strips = new WeakMap<NotebookPanel, NotebookStrips>();
    const context = { api, model, actions, isEnabled: () => settings.showStrips };
    const addStrips = (panel: NotebookPanel) =>
      strips.set(panel, new NotebookStrips(panel, context));
    notebooks.forEach(addStrips);
    notebooks.widgetAdded.connect((_, panel) => addStrips(panel));

    const applySettings = ({ composite }: ISettingRegistry.ISettings) => {
      settings = composite as typeof settings;
      notebooks.forEach(panel => strips.get(panel)?.sync());
    };
    void registry.load(ID).then(loaded => {
      applySettings(loaded);
      loaded.changed.connect(applySettings);
    });

    const notices = new Notices();
    model.changed.connect((_, { after }) => {
      const due = notices.update(after.cells.values(), model.now(), settings.notifyAfterSeconds);
      if (!settings.notify) {
        return;
      }
      for (const { cell, type, message } of due) {
        const show = { label: 'Show', callback: () => actions.reveal(cell) };
        Notification.emit(message, type, { autoClose: false, actions: [show] });
      }
    });
  }
};
