import { Token } from '@lumino/coreutils';

import type { Actions } from './actions';
import type { Api } from './api';
import type { Catalog } from './catalog';
import type { Choices } from './choices';
import type { CurrentNotebook } from './current-notebook';
import type { RayModel } from './model';

/** What RayLab's plugins share. It is not exported from the package. */
export interface IRayLab {
  readonly api: Api;
  readonly model: RayModel;
  readonly catalog: Catalog;
  readonly notebook: CurrentNotebook;
  readonly choices: Choices;
  readonly actions: Actions;
}

export const IRayLab = new Token<IRayLab>('raylab-ext:IRayLab');

export const Commands = {
  showPanel: 'raylab:show-panel',
  start: 'raylab:start',
  stop: 'raylab:stop',
  restart: 'raylab:restart',
  insertInit: 'raylab:insert-init',
  submitNotebook: 'raylab:submit-notebook',
  openCharts: 'raylab:open-charts',
  openObjects: 'raylab:open-objects',
  openDashboard: 'raylab:open-dashboard'
} as const;
