import { Signal } from '@lumino/signaling';

import { toProblem } from '../ui/errors';
import type { Cluster, Environment, InitRequest, Problem, Profile } from '../ui/wire';
import type { Api } from './api';
import { initMagic, isGpuProfileName } from './magic';
import type { RayModel } from './model';

export interface ChoicesState {
  readonly profiles: readonly Profile[];
  readonly environments: readonly Environment[];
  /** The profile that the user has picked since a cluster last started. */
  readonly profile: string | null;
  readonly environment: string | null;
  /** Why the last request failed. Null if the cluster's own error already says so. */
  readonly problem: Problem | null;
}

/** The options in the panel's pickers, the user's picks, and the start request that they make. */
export class Choices {
  readonly changed = new Signal<this, void>(this);

  constructor(
    private readonly _api: Pick<Api, 'profiles' | 'environments' | 'select'>,
    private readonly _model: RayModel
  ) {
    _model.changed.connect((_, { before, after }) => {
      const wasStarting = before.clusters[0]?.state === 'starting';
      const isStarting = after.clusters[0]?.state === 'starting';
      const { problem } = this._state;
      if (isStarting && !wasStarting) {
        this._set({ profile: null, problem: null });
      } else if (problem && this._isShownByCluster(problem)) {
        this._set({ problem: null });
      }
    });
  }

  get state(): ChoicesState {
    return this._state;
  }

  /**
   * The cluster that the panel shows. Until a profile is picked, this is the latest cluster.
   *
   * Otherwise it is the picked profile's cluster. If a local profile has none, it is the local
   * cluster that starting the profile would replace.
   */
  get cluster(): Cluster | null {
    const { clusters } = this._model.state;
    const { profile } = this._state;
    if (profile === null) {
      return clusters[0] ?? null;
    }
    const own = clusters.find(cluster => cluster.profile === profile);
    if (own || this._findProfile(profile)?.remote) {
      return own ?? null;
    }
    return clusters.find(cluster => !cluster.remote) ?? null;
  }

  get profile(): string {
    const { selection } = this._model.state;
    return this._state.profile ?? this.cluster?.profile ?? selection.profile ?? 'auto';
  }

  get environment(): string | null {
    const { environment, environments } = this._state;
    return environment ?? this.cluster?.kernel_name ?? environments[0]?.name ?? null;
  }

  /**
   * The request that Start, Connect or Restart sends.
   *
   * It names no profile if the latest cluster already runs the picked one, so that a restart keeps
   * the options that the cluster was started with.
   */
  get request(): Partial<InitRequest> {
    const { cluster } = this;
    // The environments are on this machine, so the pick does not apply to a remote cluster.
    const isRemote = cluster?.remote ?? this._findProfile(this.profile)?.remote;
    const kernel_name = isRemote ? null : this._state.environment;
    if (cluster?.state === 'running' && cluster.profile === this.profile) {
      const isLatest = cluster === this._model.state.clusters[0];
      return isLatest
        ? { kernel_name }
        : { profile: cluster.profile, simulate: cluster.simulated, kernel_name };
    }
    return { profile: this.profile, simulate: this._shouldSimulate(this.profile), kernel_name };
  }

  /** The `%ray_init` line that starts the same cluster as the Start button. */
  get magic(): string {
    const { profile } = this;
    if (profile !== 'auto' && this._findProfile(profile)) {
      return initMagic(profile, this._shouldSimulate(profile));
    }
    if (isGpuProfileName(profile)) {
      return initMagic(profile, this.cluster?.simulated ?? false);
    }
    return '%ray_init';
  }

  /** Load the pickers' options. This runs each kernel's Python, so call it only when needed. */
  async refresh(): Promise<void> {
    this._set({ problem: null });
    await this.attempt(() =>
      Promise.all([
        this._api.profiles().then(profiles => this._set({ profiles })),
        this._api.environments().then(environments => this._set({ environments }))
      ])
    );
  }

  async pickProfile(profile: string): Promise<void> {
    this._set({ profile, problem: null });
    const picked = this._findProfile(profile);
    if (picked?.available || picked?.can_simulate) {
      await this.attempt(() =>
        this._api.select({ profile, simulate: this._shouldSimulate(profile) })
      );
    }
  }

  pickEnvironment(environment: string): void {
    this._set({ environment, problem: null });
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
      this._set({ problem: isNew ? problem : null });
      return false;
    }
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

  private _findProfile(name: string): Profile | undefined {
    return this._state.profiles.find(profile => profile.name === name);
  }

  private _shouldSimulate(name: string): boolean {
    const profile = this._findProfile(name);
    const { selection } = this._model.state;
    return profile
      ? !profile.available && profile.can_simulate
      : (this.cluster?.simulated ?? selection.simulate);
  }

  private _set(changes: Partial<ChoicesState>): void {
    this._state = { ...this._state, ...changes };
    this.changed.emit();
  }

  private _state: ChoicesState = {
    profiles: [],
    environments: [],
    profile: null,
    environment: null,
    problem: null
  };
  private _lifetimeFailedBeforeRequest: string | null = null;
}
