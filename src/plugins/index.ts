import { cellsPlugin } from './cells';
import { corePlugin } from './core';
import { dashboardPlugin } from './dashboard';
import { panelPlugin } from './panel';
import { statusPlugin } from './status';

export default [corePlugin, panelPlugin, dashboardPlugin, cellsPlugin, statusPlugin];
