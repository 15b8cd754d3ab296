import { Signal } from '@lumino/signaling';

import type { Environment, Profile } from '../ui/records/wire';
import type { Api } from './api';

/** The options in the panel's pickers. Each list is empty until it has been loaded. */
export class Catalog {
  readonly changed = new Signal<this, void>(this);

  constructor(private readonly _api: Pick<Api, 'profiles' | 'environments'>) {}

  get profiles(): readonly Profile[] {
    return this._profiles;
  }

  get environments(): readonly Environment[] {
    return this._environments;
  }

  profile(name: string): Profile | undefined {
    return this._profiles.find(profile => profile.name === name);
  }

  environment(name: string): Environment | undefined {
    return this._environments.find(environment => environment.name === name);
  }

  async loadProfiles(): Promise<void> {
    this._profiles = await this._api.profiles();
    this.changed.emit();
  }

  /** This runs each kernel's Python, so calls that overlap share one request. */
  loadEnvironments(): Promise<void> {
    this._loadingEnvironments ??= this._api
      .environments()
      .then(environments => {
        this._environments = environments;
        this.changed.emit();
      })
      .finally(() => (this._loadingEnvironments = null));
    return this._loadingEnvironments;
  }

  private _profiles: readonly Profile[] = [];
  private _environments: readonly Environment[] = [];
  private _loadingEnvironments: Promise<void> | null = null;
}
