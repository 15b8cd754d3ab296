import { cellsPlugin } from './plugins/cells';
import { corePlugin } from './plugins/core';
import { dashboardPlugin } from './plugins/dashboard';
import { panelPlugin } from './plugins/panel';
import { statusPlugin } from './plugins/status';

export default [corePlugin, panelPlugin, dashboardPlugin, cellsPlugin, statusPlugin];
