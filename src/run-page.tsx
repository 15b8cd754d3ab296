import type { JupyterFrontEnd } from '@jupyterlab/application';
import { ReactWidget } from '@jupyterlab/ui-components';
import { Poll } from '@lumino/polling';
import * as React from 'react';

import type { CellActions, HistoryActions } from '../ui/common/actions';
import { SmallButton } from '../ui/common/parts';
import { Comparison } from '../ui/history/Comparison';
import { PastRun } from '../ui/history/PastRun';
import { dateInWords } from '../ui/history/wording';
import type { Cell, SavedRun } from '../ui/records/wire';
import { cellName } from '../ui/records/wording';
import type { Api } from './api';
import type { RayModel, State } from './model';
import { Page, openPage } from './pages';

const RELOAD_MS = 5000;

interface RunPageContext {
  readonly api: Api;
  readonly model: RayModel;
  readonly actions: CellActions & HistoryActions;
}

/** Shows a saved run in the main area, since its tabs need more room than the panel has. */
export function openRunPage(
  shell: JupyterFrontEnd.IShell,
  saved: SavedRun,
  context: RunPageContext
): void {
  const label = `${cellName(saved) || 'Job'}, ${dateInWords(saved.started_at, context.model.now())}`;
  openPage(shell, `raylab-run-${saved.id}`, label, () => new RunPage(saved, context));
}

/** Shows two saved runs side by side, until either is deleted from the history. */
export function openComparison(
  shell: JupyterFrontEnd.IShell,
  runs: [SavedRun, SavedRun],
  { api, model, actions }: RunPageContext
): void {
  openPage(shell, `raylab-runs-${runs[0].id}-${runs[1].id}`, 'Compare Ray Runs', () => {
    const page = new Page(<Comparison runs={runs} actions={actions} clock={model.now} />);
    const closeIfDeleted = async ({ id }: SavedRun) => {
      const found = await api.history({ run: id, limit: 1 }).catch(() => undefined);
      if (found && !found.runs.length && !found.problem) {
        page.dispose();
      }
    };
    model.changed.connect((_, { before, after }) => {
      if (before.historyVersion !== after.historyVersion) {
        void Promise.all(runs.map(closeIfDeleted));
      }
    }, page);
    return page;
  });
}

/** Follows its run until the run ends, and closes when the run is deleted from the history. */
class RunPage extends ReactWidget {
  constructor(
    private _saved: SavedRun,
    private readonly _context: RunPageContext
  ) {
    super();
    // The events socket says nothing of a run that goes on under another server.
    this._poll = new Poll({
      name: 'raylab-ext:run-page',
      factory: () => this._load(),
      frequency: { interval: RELOAD_MS },
      standby: () => !this._saved.is_live
    });
    _context.model.changed.connect((_, { before, after }) => {
      if (before.historyVersion !== after.historyVersion) {
        void this._load();
      }
      if (this._saved.is_live) {
        this.update();
      }
    }, this);
  }

  dispose(): void {
    this._poll.dispose();
    super.dispose();
  }

  protected render(): React.JSX.Element {
    const { model, actions } = this._context;
    const saved = this._saved;
    const live = saved.is_live ? findRun(model.state, saved.id) : undefined;
    const onDelete = () => {
      actions.deleteRun(saved);
      this.dispose();
    };
    return (
      <div className="raylab-Page raylab-RunPage">
        <PastRun saved={saved} live={live} actions={actions} clock={model.now} startsOpen />
        <SmallButton onClick={onDelete}>Delete this run</SmallButton>
      </div>
    );
  }

  private async _load(): Promise<void> {
    const request = ++this._requests;
    const query = { run: this._saved.id, limit: 1 };
    const page = await this._context.api.history(query).catch(() => undefined);
    if (!page || request !== this._requests || this.isDisposed) {
      return;
    }
    if (page.runs[0]) {
      this._saved = page.runs[0];
      this.update();
    } else if (!page.problem) {
      this.dispose();
    }
  }

  private _requests = 0;
  private readonly _poll: Poll;
}

function findRun({ cells, clusters, connection }: State, id: string): Cell | undefined {
  const runs = [...cells.values(), ...clusters.flatMap(({ programs }) => programs)];
  return connection === 'open'
    ? runs.flatMap(run => [run, ...run.earlier_runs]).find(run => run.id === id)
    : undefined;
}
