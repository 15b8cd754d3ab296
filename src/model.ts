import type { IDisposable } from '@lumino/disposable';
import { Signal } from '@lumino/signaling';

import { cellKey } from '../ui/cells';
import type { Cell, Cluster, Job, NodeUsage, Selection, Update } from '../ui/wire';

/** What the server last said. A part keeps its identity until it changes. */
export interface State {
  readonly connection: 'connecting' | 'open' | 'lost';
  /** The one that was last started or connected to comes first. */
  readonly clusters: readonly Cluster[];
  readonly jobs: readonly Job[];
  readonly selection: Selection;
  readonly nodes: readonly NodeUsage[];
  readonly cells: ReadonlyMap<string, Cell>;
}

const FIRST_RETRY_MS = 500;
const LONGEST_RETRY_MS = 15_000;

/** Follows the events socket, and reopens it with a growing delay when it drops. */
export class RayModel implements IDisposable {
  readonly changed = new Signal<this, { before: State; after: State }>(this);
  isDisposed = false;

  constructor(private readonly _open: () => WebSocket) {
    this._connect();
  }

  get state(): State {
    return this._state;
  }

  /** The time in seconds on the server's clock, which the browser's may not match. */
  readonly now = (): number => Date.now() / 1000 + this._skew;

  /** Have the server look up which notebooks are open, and their paths. */
  notebooksChanged(): void {
    if (this._state.connection === 'open') {
      this._socket?.send('notebooks');
    }
  }

  dispose(): void {
    this.isDisposed = true;
    clearTimeout(this._timer);
    this._socket?.close();
    Signal.clearData(this);
  }

  private _connect(): void {
    this._socket = this._open();
    this._socket.onmessage = event => this._receive(JSON.parse(event.data));
    this._socket.onclose = () => {
      if (!this.isDisposed) {
        this._set({ connection: 'lost' });
        this._timer = setTimeout(() => this._connect(), this._delay);
        this._delay = Math.min(2 * this._delay, LONGEST_RETRY_MS);
      }
    };
  }

  private _receive(update: Update): void {
    const before = this._state;
    const cells = new Map(update.type === 'snapshot' ? [] : before.cells);
    update.removed.forEach(cell => cells.delete(cellKey(cell)));
    update.cells.forEach(cell => cells.set(cellKey(cell), cell));
    this._delay = FIRST_RETRY_MS;
    this._skew = update.now - Date.now() / 1000;
    this._set({
      connection: 'open',
      clusters: update.clusters ?? before.clusters,
      jobs: update.jobs ?? before.jobs,
      selection: update.selection ?? before.selection,
      nodes: update.nodes ?? before.nodes,
      cells
    });
  }

  private _set(changes: Partial<State>): void {
    const before = this._state;
    this._state = { ...before, ...changes };
    this.changed.emit({ before, after: this._state });
  }

  private _state: State = {
    connection: 'connecting',
    clusters: [],
    jobs: [],
    selection: { profile: null, simulate: false },
    nodes: [],
    cells: new Map()
  };
  private _socket: WebSocket | undefined;
  private _timer: ReturnType<typeof setTimeout> | undefined;
  private _delay = FIRST_RETRY_MS;
  private _skew = 0;
}
