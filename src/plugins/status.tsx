import type { JupyterFrontEndPlugin } from '@jupyterlab/application';
import { IStatusBar } from '@jupyterlab/statusbar';
import { ReactWidget, UseSignal } from '@jupyterlab/ui-components';
import * as React from 'react';

import { StatusItem } from '../../ui/panel/StatusItem';
import { Commands, IRayLab } from '../tokens';

const ID = 'raylab-ext:status';

export const statusPlugin: JupyterFrontEndPlugin<void> = {
  id: ID,
  description: "Shows Ray's state in the status bar.",
  autoStart: true,
  requires: [IRayLab],
  optional: [IStatusBar],
  activate: ({ commands }, { model, choices }: IRayLab, statusBar: IStatusBar | null) => {
    const item = ReactWidget.create(
      <UseSignal signal={choices.changed}>
        {() => (
          <StatusItem
            isStale={model.state.connection === 'lost'}
            cluster={choices.cluster}
            clusters={model.state.clusters}
            profile={choices.selected.profile}
            cells={[...model.state.cells.values()]}
            onClick={() => void commands.execute(Commands.showPanel)}
          />
        )}
      </UseSignal>
    );
    statusBar?.registerStatusItem(ID, { item, align: 'left', rank: 5 });
  }
};
