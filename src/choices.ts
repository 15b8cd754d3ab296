import { Signal } from '@lumino/signaling';

import { toProblem } from '../ui/common/errors';
import { INLINE_PROFILE, isSelected, wantedNodes, type Selected } from '../ui/records/facts';
import type { Cluster, InitRequest, Problem, Selection } from '../ui/records/wire';
import { clusterName } from '../ui/records/wording';
import type { Api } from './api';
import type { Catalog } from './catalog';
import type { CurrentNotebook } from './current-notebook';
import { initMagic } from './magic';
import type { RayModel, State } from './model';

/**
 * Which profile and cluster the panel, the status bar and the commands mean.
 *
 * The server keeps the selection, so that notebooks and other browser tabs agree with this one.
 */
export class Choices {
  /** Also emitted whenever the model, the catalog or the current notebook changes. */
  readonly changed = new Signal<this, void>(this);

  constructor(
    private readonly _api: Pick<Api, 'select'>,
    private readonly _model: RayModel,
    private readonly _catalog: Catalog,
    private readonly _notebook: Pick<CurrentNotebook, 'facts' | 'changed'>
  ) {
    _model.changed.connect((_, { before, after }) => this._onModelChanged(before, after));
    _catalog.changed.connect(() => this.changed.emit());
    _notebook.changed.connect(() => {
      this._shownId = null;
      this.changed.emit();
    });
  }

  /** Why the last request failed. Null if the cluster's own error already says so. */
  get problem(): Problem | null {
    return this._problem;
  }

  /** The cluster that the panel shows. Null stands for the current one while it is not running. */
  get cluster(): Cluster | null {
    const { clusters, current } = this._model.state;
    const asked = this._findCluster(this._shownId);
    if (asked || (this._shownId !== null && this._shownId === current)) {
      return asked;
    }
    const only = clusters.length === 1 ? clusters[0] : null;
    const privateCluster = [this.notebookCluster, only].find(cluster => cluster?.private);
    return privateCluster ?? this.currentCluster;
  }

  /** The cluster that a bare `%ray_init` means, unless it is not running. */
  get currentCluster(): Cluster | null {
    return this._findCluster(this._model.state.current);
  }

  /** The cluster that the current notebook is attached to. */
  get notebookCluster(): Cluster | null {
    return this._clusterOfNotebook(this._model.state.clusters) ?? null;
  }

  /** The Accelerator picker's profile, and whether starting it asks for simulation. */
  get selected(): Selected {
    const selection = this._unconfirmedPick ?? this._selectionOfCurrentCluster();
    const name = selection.profile ?? 'auto';
    const { size, time } = selection;
    const simulate = selection.simulate || this._needsSimulation(name);
    return { profile: name, simulate, ...(size && { size }), ...(time && { time }) };
  }

  /** The name of the cluster that the notebook uses or would use, if someone else runs it. */
  get remoteCluster(): string | null {
    const cluster = this.notebookCluster ?? this.cluster;
    if (cluster) {
      return cluster.existing ? clusterName(cluster) : null;
    }
    const { profile } = this.selected;
    return this._catalog.profile(profile)?.existing ? profile : null;
  }

  /** Like `remoteCluster`, if RayLab gets that cluster's nodes from Slurm, SSH or KubeRay. */
  get createdCluster(): string | null {
    const cluster = this.notebookCluster ?? this.cluster;
    const { profile } = cluster ?? this.selected;
    const kind = cluster ?? this._catalog.profile(profile);
    return kind?.remote && !kind.existing ? profile : null;
  }

  /** The request that Start, Connect or Restart sends. */
  async request(): Promise<Partial<InitRequest>> {
    await this._loadSelectedProfile();
    const { selected, currentCluster } = this;
    const profile = this._catalog.profile(selected.profile);
    const isRunning =
      !this._unconfirmedPick &&
      currentCluster?.state === 'running' &&
      isSelected(currentCluster, selected, profile);
    // Kernel specs are on this machine, so they don't apply to someone else's cluster.
    const kernel_name = profile?.existing ? null : await this._kernelWithRayLab();
    // A restart that names no profile keeps the options that the cluster was started with.
    return isRunning ? { kernel_name } : { ...selected, kernel_name };
  }

  /** The `%ray_init` line that starts the same cluster as the Start button. */
  async magic(): Promise<string> {
    await this.attempt(() => this._loadSelectedProfile());
    const { profile, simulate, time } = this.selected;
    // A size in the line resizes a running cluster, so it must be the size that this has now.
    const running = this.currentCluster;
    const hasNodes = running?.profile === profile && wantedNodes(running) > 0;
    const size = hasNodes && !running.autoscales ? running.size : this.selected.size;
    const isBare = (profile === 'auto' && !simulate) || this._isInline(profile);
    return isBare ? '%ray_init' : initMagic(profile, simulate, { size, time });
  }

  /** Load the pickers' options. This runs each kernel's Python, so call it only when needed. */
  async refresh(): Promise<void> {
    this._setProblem(null);
    await this.attempt(() =>
      Promise.all([this._catalog.loadProfiles(), this._catalog.loadEnvironments()])
    );
  }

  async pickProfile(profile: string, simulate = this._needsSimulation(profile)): Promise<void> {
    return this._pick({ profile, simulate });
  }

  async pickSize(change: Pick<Selected, 'size' | 'time'>): Promise<void> {
    return this._pick({ ...this.selected, ...change });
  }

  private async _pick(pick: Selected): Promise<void> {
    this._unconfirmedPick = pick;
    this.showCurrent();
    // The model's selection changes its identity when the server sends another.
    const before = this._model.state.selection;
    const succeeded = await this.attempt(() => this._api.select(pick));
    if (this._unconfirmedPick !== pick) {
      return;
    }
    const { selection } = this._model.state;
    if (!succeeded || selection !== before || isSameSelection(selection, pick)) {
      this._unconfirmedPick = null;
      this.changed.emit();
    }
  }

  /** Turn the panel to a cluster. It becomes the current one if a profile's name stands for it. */
  async show(id: string): Promise<void> {
    const cluster = this._findCluster(id);
    const isCurrent = id === this._model.state.current;
    if (cluster && !isCurrent && !cluster.private && !this._isInline(cluster.profile)) {
      return this.pickProfile(cluster.profile, cluster.simulated);
    }
    this._shownId = id;
    this._setProblem(null);
  }

  /** Turn the panel from a private cluster to the current one, even if that is not running. */
  showCurrent(): void {
    this._shownId = this._model.state.current;
    this._setProblem(null);
  }

  /** Run a request and return whether it succeeded. If it fails, the panel shows the problem. */
  async attempt(request: () => Promise<unknown>): Promise<boolean> {
    const { cluster } = this;
    const alreadyFailed = cluster?.state === 'failed' ? cluster.lifetime_id : null;
    try {
      await request();
      return true;
    } catch (error) {
      const problem = toProblem(error);
      this._lifetimeFailedBeforeRequest = alreadyFailed;
      const isNew = problem.code !== 'start_cancelled' && !this._isShownByCluster(problem);
      this._setProblem(isNew ? problem : null);
      return false;
    }
  }

  private _onModelChanged(before: State, after: State): void {
    if (before.current !== after.current && this._shownId !== null) {
      this._shownId = after.current;
    }
    if (before.selection !== after.selection) {
      this._unconfirmedPick = null;
    }
    const attached = ({ clusters }: State) => this._clusterOfNotebook(clusters)?.id;
    if (attached(after) !== undefined && attached(after) !== attached(before)) {
      this._shownId = null;
    }
    const { cluster, problem } = this;
    const previous = before.clusters.find(({ id }) => id === cluster?.id);
    const hasBegunToStart = cluster?.state === 'starting' && previous?.state !== 'starting';
    if (hasBegunToStart || (problem && this._isShownByCluster(problem))) {
      this._problem = null;
    }
    this.changed.emit();
  }

  /**
   * The server's selection, unless that would misname the current cluster.
   *
   * A cluster can be current without being selected: while a cell starts it, or after the selected
   * one was stopped. Only a profile on this machine can replace another.
   */
  private _selectionOfCurrentCluster(): Partial<Selection> {
    const { selection } = this._model.state;
    const cluster = this.currentCluster;
    if (!cluster || cluster.profile === selection.profile) {
      return selection;
    }
    const sides = [cluster, this._catalog.profile(selection.profile ?? 'auto')];
    const wouldReplace = sides.every(side => !side?.remote && !side?.existing);
    return wouldReplace && cluster.state !== 'starting'
      ? selection
      : { profile: cluster.profile, simulate: cluster.simulated };
  }

  /** A command can run before the panel has been opened, and so before any profile is known. */
  private async _loadSelectedProfile(): Promise<void> {
    await this._model.settled;
    if (!this._catalog.profiles.length) {
      await this._catalog.loadProfiles();
    }
  }

  /** The current notebook's kernel spec if Ray can run in it. Null leaves it to the server. */
  private async _kernelWithRayLab(): Promise<string | null> {
    const kernel = this._notebook.facts?.kernel;
    if (!kernel || kernel.isPython === false) {
      return null;
    }
    if (!this._catalog.environment(kernel.name)?.available) {
      await this._catalog.loadEnvironments(); // RayLab may have been installed there since.
    }
    return this._catalog.environment(kernel.name)?.available ? kernel.name : null;
  }

  /**
   * Whether the panel already shows this problem as the cluster's own error.
   *
   * A failed start arrives twice, in either order: as the response to the request, and as the
   * cluster's state on the events socket. A cluster that had failed before the request was sent
   * describes an earlier failure, even if the code is the same.
   */
  private _isShownByCluster(problem: Problem): boolean {
    const { cluster } = this;
    return (
      cluster?.state === 'failed' &&
      cluster.lifetime_id !== this._lifetimeFailedBeforeRequest &&
      cluster.error?.code === problem.code
    );
  }

  private _findCluster(id: string | null): Cluster | null {
    return this._model.state.clusters.find(cluster => cluster.id === id) ?? null;
  }

  private _clusterOfNotebook(clusters: readonly Cluster[]): Cluster | undefined {
    const notebook = this._notebook.facts;
    return clusters.find(({ attached }) => notebook && attached.includes(notebook.path));
  }

  private _needsSimulation(name: string): boolean {
    const profile = this._catalog.profile(name);
    return profile !== undefined && !profile.available && profile.can_simulate;
  }

  /** A configured profile may have the same name as those that are given as a dict. */
  private _isInline(name: string): boolean {
    const profile = this._catalog.profile(name);
    return name === INLINE_PROFILE && !profile?.available && !profile?.can_simulate;
  }

  private _setProblem(problem: Problem | null): void {
    this._problem = problem;
    this.changed.emit();
  }

  private _problem: Problem | null = null;
  /** A pick that the events socket has yet to report back. */
  private _unconfirmedPick: Selected | null = null;
  /** The cluster that the user turned the panel to. It lasts until the notebook changes or attaches. */
  private _shownId: string | null = null;
  private _lifetimeFailedBeforeRequest: string | null = null;
}

function isSameSelection(a: Selection, b: Selected): boolean {
  const isSameSize = (a.size ?? '') === (b.size ?? '') && (a.time ?? '') === (b.time ?? '');
  return a.profile === b.profile && a.simulate === b.simulate && isSameSize;
}
