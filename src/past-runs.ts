import { NotebookActions, type NotebookPanel } from '@jupyterlab/notebook';
import { Throttler } from '@lumino/polling';
import { Signal } from '@lumino/signaling';

import type { SavedRun } from '../ui/records/wire';
import type { Api } from './api';
import type { RayModel } from './model';

const MAX_CELLS = 1000;

/** The latest saved run of each cell of one notebook. */
export class PastRuns {
  readonly changed = new Signal<this, void>(this);

  constructor(
    private readonly _panel: NotebookPanel,
    model: RayModel,
    private readonly _api: Api
  ) {
    model.changed.connect((_, { before, after }) => {
      if (before.historyVersion !== after.historyVersion) {
        void this._loader.invoke();
      }
    }, this);
    _panel.context.pathChanged.connect(() => void this._load(), this);
    NotebookActions.executionScheduled.connect((_, { notebook, cell }) => {
      if (notebook === _panel.content) {
        this._executedAt.set(cell.model.id, model.now());
        this.changed.emit();
      }
    }, this);
    _panel.disposed.connect(() => Signal.clearData(this));
    void this._load();
  }

  /** A cell that has been executed since, perhaps without Ray, no longer shows its earlier run. */
  get(cellId: string): SavedRun | undefined {
    const run = this._runs.get(cellId);
    const isReplaced = run && run.started_at < (this._executedAt.get(cellId) ?? 0);
    return isReplaced ? undefined : run;
  }

  /** The panel's History section says why a request has failed. */
  private async _load(): Promise<void> {
    const request = ++this._requests;
    const query = { path: this._panel.context.path, latest: true, limit: MAX_CELLS };
    const page = await this._api.history(query).catch(() => undefined);
    if (page && request === this._requests) {
      this._runs = new Map(page.runs.map(run => [run.cell_id, this._unlessUnchanged(run)]));
      this.changed.emit();
    }
  }

  private _unlessUnchanged(run: SavedRun): SavedRun {
    const known = this._runs.get(run.cell_id);
    const isSame = known?.id === run.id && known.saved_at === run.saved_at;
    return isSame && known.is_live === run.is_live && known.path === run.path ? known : run;
  }

  private _runs = new Map<string, SavedRun>();
  private _requests = 0;
  private readonly _loader = new Throttler(() => this._load(), { limit: 1000, edge: 'trailing' });
  private readonly _executedAt = new Map<string, number>();
}
