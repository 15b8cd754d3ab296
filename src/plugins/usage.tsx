import { ILabShell, type JupyterFrontEndPlugin } from '@jupyterlab/application';
import { ICommandPalette } from '@jupyterlab/apputils';
import { PageConfig, URLExt } from '@jupyterlab/coreutils';
import * as React from 'react';

import { Charts } from '../../ui/usage/Charts';
import { Objects } from '../../ui/usage/Objects';
import { Page, openPage } from '../pages';
import { Commands, IRayLab } from '../tokens';

export const usagePlugin: JupyterFrontEndPlugin<void> = {
  id: 'raylab-ext:usage',
  description: "Opens a cluster's charts and its object store in tabs.",
  autoStart: true,
  requires: [IRayLab],
  optional: [ILabShell, ICommandPalette],
  activate: (
    app,
    { api, model, choices, actions }: IRayLab,
    shell: ILabShell | null,
    palette: ICommandPalette | null
  ) => {
    const addPage = (
      command: string,
      name: string,
      title: string,
      content: (clusterId: string) => React.ReactNode
    ) => {
      const parameter = `raylab-${name}`;
      app.commands.addCommand(command, {
        label: `Open ${title}`,
        execute: args => {
          const shownId = choices.cluster?.id ?? model.state.current ?? 'local';
          const id = typeof args.id === 'string' ? args.id : shownId;
          if (shell) {
            const label = id === 'local' ? title : `${title}: ${id}`;
            const pageId = `${parameter}-${encodeURIComponent(id)}`;
            openPage(shell, pageId, label, () => new Page(content(id)));
          } else {
            // Jupyter Notebook shows one document per page, so JupyterLab shows this one.
            const query = URLExt.objectToQueryString({ [parameter]: id });
            window.open(URLExt.join(PageConfig.getBaseUrl(), 'lab') + query, '_blank', 'noopener');
          }
        }
      });
      palette?.addItem({ command, category: 'Ray' });
      const id = new URLSearchParams(location.search).get(parameter);
      if (id && shell) {
        void app.restored.then(() => app.commands.execute(command, { id }));
      }
    };
    addPage(Commands.openCharts, 'charts', 'Ray Charts', id => (
      <Charts load={query => api.charts(id, query)} actions={actions} />
    ));
    addPage(Commands.openObjects, 'objects', 'Ray Objects', id => (
      <Objects load={() => api.objects(id)} />
    ));

    // The dashboard's Metrics page sends this from its frame.
    window.addEventListener('message', ({ origin, data }) => {
      if (origin === location.origin && typeof data?.raylabCharts === 'string') {
        void app.commands.execute(Commands.openCharts, { id: data.raylabCharts });
      }
    });
  }
};
