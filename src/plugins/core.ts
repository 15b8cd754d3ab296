import type { JupyterFrontEndPlugin } from '@jupyterlab/application';

import { Actions } from '../actions';
import { Api } from '../api';
import { Choices } from '../choices';
import { RayModel } from '../model';
import { revealCell } from '../notebooks';
import { IRayLab } from '../tokens';

export const corePlugin: JupyterFrontEndPlugin<IRayLab> = {
  id: 'raylab-ext:core',
  description: "Follows the server's Ray cluster and its queue.",
  provides: IRayLab,
  activate: app => {
    const api = new Api(app.serviceManager.serverSettings);
    const model = new RayModel(() => api.openEvents());
    app.serviceManager.sessions.runningChanged.connect(() => model.notebooksChanged());
    const choices = new Choices(api, model);
    const actions = new Actions(api, model, choices, cell => void revealCell(app.commands, cell));
    return { api, model, choices, actions };
  }
};
