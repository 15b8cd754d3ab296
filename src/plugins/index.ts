import { cellsPlugin } from './cells';
import { corePlugin } from './core';
import { dashboardPlugin } from './dashboard';
import { notebookJobsPlugin } from './notebook-jobs';
import { panelPlugin } from './panel';
import { statusPlugin } from './status';
import { usagePlugin } from './usage';

export default [
  corePlugin,
  panelPlugin,
  dashboardPlugin,
  cellsPlugin,
  statusPlugin,
  usagePlugin,
  notebookJobsPlugin
];
