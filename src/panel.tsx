import { ReactWidget } from '@jupyterlab/ui-components';
import * as React from 'react';

import { rayIcon } from '../ui/icons';
import { Panel } from '../ui/Panel';
import type { Finding } from '../ui/wire';
import type { Actions } from './actions';
import type { Choices } from './choices';
import type { RayModel } from './model';

interface Props {
  model: RayModel;
  choices: Choices;
  actions: Actions;
  runChecks: () => Promise<Finding[]>;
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
    const redraw = () => {
      if (this.isVisible) {
        this.update();
      }
    };
    _props.choices.changed.connect(redraw, this);
    _props.model.changed.connect((_, { before, after }) => {
      redraw();
      if (this.isVisible && before.connection === 'lost' && after.connection === 'open') {
        void _props.choices.refresh();
      }
    }, this);
  }

  protected onAfterShow(): void {
    this.update();
    void this._props.choices.refresh();
  }

  protected render(): React.JSX.Element {
    const { model, choices, actions, runChecks, openDashboard, insertMagic } = this._props;
    const { connection, clusters, nodes, cells, jobs } = model.state;
    return (
      <Panel
        connection={connection}
        cluster={choices.cluster}
        jobs={jobs}
        runChecks={runChecks}
        nodes={nodes}
        cells={[...cells.values()]}
        clock={model.now}
        actions={actions}
        onOpenDashboard={openDashboard}
        controls={{
          ...choices.state,
          others: clusters.filter(cluster => cluster !== choices.cluster),
          profile: choices.profile,
          environment: choices.environment,
          onPickProfile: name => void choices.pickProfile(name),
          onPickEnvironment: name => choices.pickEnvironment(name),
          onStart: () => void actions.start(),
          onStop: () => void actions.stop(),
          onRestart: () => void actions.restart(),
          onInsert: insertMagic
        }}
      />
    );
  }
}
