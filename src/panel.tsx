import { ReactWidget } from '@jupyterlab/ui-components';
import * as React from 'react';

import { rayIcon } from '../ui/common/icons';
import type { HistoryProps } from '../ui/history/History';
import { Panel } from '../ui/panel/Panel';
import type { Finding } from '../ui/records/wire';
import type { Actions } from './actions';
import type { Catalog } from './catalog';
import type { Choices } from './choices';
import type { CurrentNotebook } from './current-notebook';
import type { RayModel } from './model';

interface Props {
  model: RayModel;
  catalog: Catalog;
  notebook: CurrentNotebook;
  choices: Choices;
  actions: Actions;
  runChecks: () => Promise<Finding[]>;
  loadHistory: HistoryProps['load'];
  openRun: HistoryProps['open'];
  compareRuns: HistoryProps['compare'];
  openCharts: () => void;
  openObjects: () => void;
  openDashboard: () => void;
  insertMagic: () => void;
}

export class PanelWidget extends ReactWidget {
  constructor(private readonly _props: Props) {
    super();
    this.id = 'raylab-panel';
    this.title.icon = rayIcon;
    this.title.caption = 'Ray';
    this.node.setAttribute('role', 'region');
    this.node.setAttribute('aria-label', 'Ray');
    const { model, catalog, notebook, choices } = _props;
    choices.changed.connect(() => {
      if (this.isVisible) {
        this.update();
      }
    }, this);
    model.changed.connect((_, { before, after }) => {
      if (!this.isVisible) {
        return;
      }
      const { profile } = after.selection;
      if (before.connection === 'lost' && after.connection === 'open') {
        void choices.refresh();
      } else if (profile && before.selection !== after.selection && !catalog.profile(profile)) {
        // A cell can use a profile that is not listed, and the server then adds it to the list.
        void choices.attempt(() => catalog.loadProfiles());
      }
    }, this);
    notebook.changed.connect(() => {
      // The kernel spec may be new, or RayLab may have been installed there since it was checked.
      const kernel = notebook.facts?.kernel;
      const mayBePython = kernel && kernel.isPython !== false;
      if (this.isVisible && mayBePython && !catalog.environment(kernel.name)?.available) {
        void choices.attempt(() => catalog.loadEnvironments());
      }
    }, this);
  }

  protected onAfterShow(): void {
    this.update();
    void this._props.choices.refresh();
  }

  protected render(): React.JSX.Element {
    const { model, catalog, notebook, choices, actions } = this._props;
    const { runChecks, loadHistory, openDashboard, insertMagic } = this._props;
    const { connection, clusters, current, nodes, cells, jobs } = model.state;
    return (
      <Panel
        connection={connection}
        cluster={choices.cluster}
        clusters={clusters}
        jobs={jobs}
        runChecks={runChecks}
        nodes={nodes}
        cells={[...cells.values()]}
        clock={model.now}
        actions={actions}
        onOpenDashboard={openDashboard}
        onOpenCharts={this._props.openCharts}
        onOpenObjects={this._props.openObjects}
        history={{
          path: notebook.facts?.path ?? null,
          version: model.state.historyVersion,
          load: loadHistory,
          open: this._props.openRun,
          compare: this._props.compareRuns,
          clock: model.now,
          actions
        }}
        controls={{
          profiles: catalog.profiles,
          selected: choices.selected,
          currentId: current,
          problem: choices.problem,
          environment: {
            notebook: notebook.facts,
            environments: catalog.environments,
            remoteCluster: choices.remoteCluster,
            createdCluster: choices.createdCluster,
            onPick: ({ name }) => {
              const { panel } = notebook;
              if (panel) {
                void choices.attempt(() => actions.switchKernel(panel, name));
              }
            }
          },
          onPickProfile: name => void choices.pickProfile(name),
          onPickSize: change => void choices.pickSize(change),
          onScale: (id, count) => actions.scale(id, count),
          onShow: id => void choices.show(id),
          onStart: () => void actions.start(),
          onStop: () => void actions.stop(),
          onRestart: () => void actions.restart(),
          onInsert: insertMagic
        }}
      />
    );
  }
}
