import type { JupyterFrontEndPlugin } from '@jupyterlab/application';
import { INotebookTracker } from '@jupyterlab/notebook';

import { Actions } from '../actions';
import { Api } from '../api';
import { Catalog } from '../catalog';
import { Choices } from '../choices';
import { CurrentNotebook } from '../current-notebook';
import { RayModel } from '../model';
import { revealCell } from '../notebooks';
import { IRayLab } from '../tokens';

export const corePlugin: JupyterFrontEndPlugin<IRayLab> = {
  id: 'raylab-ext:core',
  description: "Follows the server's Ray cluster and its queue.",
  provides: IRayLab,
  optional: [INotebookTracker],
  activate: (app, notebooks: INotebookTracker | null) => {
    const api = new Api(app.serviceManager.serverSettings);
    const model = new RayModel(() => api.openEvents());
    app.serviceManager.sessions.runningChanged.connect(() => model.notebooksChanged());
    const catalog = new Catalog(api);
    const notebook = new CurrentNotebook(notebooks);
    const choices = new Choices(api, model, catalog, notebook);
    const actions = new Actions(
      api,
      model,
      choices,
      (cell, frame) => void revealCell(app.commands, cell, frame)
    );
    return { api, model, catalog, notebook, choices, actions };
  }
};
