import { PromiseDelegate } from '@lumino/coreutils';
import type { IDisposable } from '@lumino/disposable';
import { Poll } from '@lumino/polling';
import { Signal } from '@lumino/signaling';

import { cellKey } from '../ui/records/facts';
import type { Cell, Cluster, Job, NodeUsage, Selection, Update } from '../ui/records/wire';

/** The server's latest state. Each field stays the same object until its content changes. */
export interface State {
  readonly connection: 'connecting' | 'open' | 'lost';
  /** The one that was last started or connected to comes first. */
  readonly clusters: readonly Cluster[];
  readonly jobs: readonly Job[];
  readonly selection: Selection;
  /** The id of the cluster that a bare `%ray_init` means. That cluster may not be running. */
  readonly current: string | null;
  readonly nodes: readonly NodeUsage[];
  readonly cells: ReadonlyMap<string, Cell>;
  /** Grows whenever the history may have changed, which includes a new connection. */
  readonly historyVersion: number;
}

// After a failed attempt, Poll waits a random time between `interval` and `backoff` times its
// previous delay. Both `interval` and `max` are in milliseconds.
const RECONNECTION = { interval: 500, backoff: 4, max: 15_000 };

function withChanges(nodes: readonly NodeUsage[], update: Update): readonly NodeUsage[] {
  if (!update.node_ids && !update.changed_nodes.length) {
    return nodes;
  }
  const byId = new Map([...nodes, ...update.changed_nodes].map(node => [node.id, node]));
  return (update.node_ids ?? [...byId.keys()]).flatMap(id => byId.get(id) ?? []);
}

/** Follows the events socket, and reopens it with a growing delay when it drops. */
export class RayModel implements IDisposable {
  readonly changed = new Signal<this, { before: State; after: State }>(this);
  isDisposed = false;

  constructor(private readonly _openSocket: () => WebSocket) {
    this._reconnection = new Poll({
      name: 'raylab-ext:events',
      auto: false,
      factory: () => this._listenUntilClosed(),
      // A hidden tab needs updates too, to notify the user when long work ends.
      standby: 'never'
    });
    // The constructor would raise `max` to Poll's default of 30 seconds.
    this._reconnection.frequency = RECONNECTION;
    void this._reconnection.start();
  }

  get state(): State {
    return this._state;
  }

  /** Resolves once the first snapshot has arrived, or the first attempt to get one has failed. */
  get settled(): Promise<void> {
    return this._settled.promise;
  }

  /** The time in seconds on the server's clock, which the browser's may not match. */
  readonly now = (): number => Date.now() / 1000 + this._clockOffset;

  /** Ask the server to look up again which notebooks are open and what their paths are. */
  notebooksChanged(): void {
    if (this._state.connection === 'open') {
      this._socket?.send('notebooks');
    }
  }

  dispose(): void {
    this.isDisposed = true;
    this._reconnection.dispose();
    this._socket?.close();
    Signal.clearData(this);
  }

  /**
   * Open the socket and apply its messages until it closes.
   *
   * Rejects if the socket delivered no message, which makes the poll wait longer before it retries.
   */
  private _listenUntilClosed(): Promise<void> {
    return new Promise((resolve, reject) => {
      this._socket = this._openSocket();
      this._socket.onmessage = event => this._receive(JSON.parse(event.data));
      this._socket.onclose = () => {
        if (this._state.connection === 'open') {
          resolve();
        } else {
          reject(new Error('The events socket closed before its first message.'));
        }
        if (!this.isDisposed) {
          this._set({ connection: 'lost' });
        }
      };
    });
  }

  private _receive(update: Update): void {
    const before = this._state;
    const cells = new Map(update.type === 'snapshot' ? [] : before.cells);
    update.removed.forEach(cell => cells.delete(cellKey(cell)));
    update.cells.forEach(cell => cells.set(cellKey(cell), cell));
    this._clockOffset = update.now - Date.now() / 1000;
    this._set({
      connection: 'open',
      clusters: update.clusters ?? before.clusters,
      jobs: update.jobs ?? before.jobs,
      selection: update.selection ?? before.selection,
      current: update.current ?? before.current,
      nodes: update.nodes ?? withChanges(before.nodes, update),
      cells,
      historyVersion: before.historyVersion + Number(update.history_version !== null)
    });
  }

  private _set(changes: Partial<State>): void {
    const before = this._state;
    this._state = { ...before, ...changes };
    this._settled.resolve();
    this.changed.emit({ before, after: this._state });
  }

  private _state: State = {
    connection: 'connecting',
    clusters: [],
    jobs: [],
    selection: { profile: null, simulate: false, size: null, time: null },
    current: null,
    nodes: [],
    cells: new Map(),
    historyVersion: 0
  };
  private _socket: WebSocket | undefined;
  private readonly _reconnection: Poll;
  private readonly _settled = new PromiseDelegate<void>();
  private _clockOffset = 0;
}
