import { HTMLSelect } from '@jupyterlab/ui-components';
import * as React from 'react';

import { duration, joinWithDots, plural, size } from './format';
import { useNow } from './hooks';
import { LinkButton, ProblemView, SimulatedBadge } from './parts';
import type { Cluster, Environment, Problem, Profile } from './wire';
import { clusterStateName } from './wording';

export interface ControlsProps {
  profiles: readonly Profile[];
  environments: readonly Environment[];
  profile: string;
  environment: string | null;
  problem: Problem | null;
  /** The clusters that the panel is not showing. */
  others: readonly Cluster[];
  onPickProfile: (name: string) => void;
  onPickEnvironment: (name: string) => void;
  onStart: () => void;
  onStop: () => void;
  onRestart: () => void;
  onInsert: () => void;
}

type Props = ControlsProps & { cluster: Cluster | null; clock: () => number };

/** The pickers, the cluster's state, and the buttons that change it. */
export function Controls(props: Props): React.JSX.Element {
  const { cluster, profiles, environments } = props;
  const state = cluster?.state;
  const profile = profiles.find(({ name }) => name === props.profile);
  const environment = environments.find(({ name }) => name === props.environment);
  const isLive = state === 'starting' || state === 'running';
  const isCurrent = isLive && cluster?.profile === props.profile;
  const isChanging = state === 'starting' || state === 'stopping';
  const isExisting = cluster?.existing ?? profile?.existing ?? false;
  const isRemote = cluster?.remote ?? profile?.remote ?? false;
  const isProfileUsable = !profile || profile.available || profile.can_simulate;
  const canStart = isProfileUsable && (isRemote || environment?.available !== false);
  const willSimulate = profile !== undefined && !profile.available && profile.can_simulate;
  const labelSuffix = willSimulate ? ' simulated' : '';
  const ownProfiles = profiles.filter(p => !p.existing);
  const id = React.useId();
  return (
    <div className="raylab-Controls raylab-Section-body">
      <label htmlFor={`${id}profile`}>Accelerator</label>
      <HTMLSelect
        id={`${id}profile`}
        value={props.profile}
        disabled={isChanging}
        onChange={event => props.onPickProfile(event.target.value)}
      >
        {!profile && <option>{props.profile}</option>}
        <ProfileOptions label="Available" profiles={ownProfiles.filter(p => p.available)} />
        <ProfileOptions label="Existing clusters" profiles={profiles.filter(p => p.existing)} />
        <ProfileOptions
          label="Not on this machine"
          profiles={ownProfiles.filter(p => !p.available)}
        />
      </HTMLSelect>
      {profile && !isCurrent && (
        <p className="raylab-Quiet">
          {profile.reason ?? profile.description}
          {willSimulate && " You can simulate it: Ray schedules the GPUs, but CUDA can't use them."}
        </p>
      )}

      {!isRemote && (
        <>
          <label htmlFor={`${id}environment`}>Environment</label>
          <HTMLSelect
            id={`${id}environment`}
            value={props.environment ?? ''}
            disabled={isChanging}
            onChange={event => props.onPickEnvironment(event.target.value)}
          >
            {environments.map(({ name, display_name, available }) => (
              <option key={name} value={name}>
                {display_name}
                {!available && ' (unavailable)'}
              </option>
            ))}
          </HTMLSelect>
          {environment?.reason && (
            <div className="raylab-Callout raylab-mod-warn">
              <p>{environment.reason}</p>
              {environment.install && <pre className="raylab-Pre">{environment.install}</pre>}
            </div>
          )}
        </>
      )}

      <ClusterState cluster={cluster} isExisting={isExisting} clock={props.clock} />
      <div className="raylab-Buttons">
        {(!state || state === 'failed') && (
          <Button isPrimary disabled={!canStart} onClick={props.onStart}>
            {isExisting ? 'Connect' : `Start${labelSuffix}`}
          </Button>
        )}
        {state === 'running' && !isExisting && (
          <Button
            isPrimary={!isCurrent || !!cluster?.error}
            disabled={!canStart}
            onClick={props.onRestart}
          >
            {isCurrent ? 'Restart' : `Restart as ${props.profile}${labelSuffix}`}
          </Button>
        )}
        {(isLive || state === 'failed') && (
          <Button onClick={props.onStop}>{stopLabel(isExisting, isLive)}</Button>
        )}
      </div>
      {props.problem && <ProblemView problem={props.problem} />}
      {cluster?.error && <ProblemView problem={cluster.error} />}
      {state === 'running' &&
        cluster?.notes.map((note, index) => (
          <p key={index} className="raylab-Quiet">
            {note}
          </p>
        ))}
      {props.others.map(other => (
        <p key={other.id} className="raylab-Quiet">
          Also{' '}
          <LinkButton onClick={() => props.onPickProfile(other.profile)}>
            {other.profile}
          </LinkButton>
          {other.simulated && ' (simulated)'}:{' '}
          {clusterStateName(other.state, other.existing).toLowerCase()}
        </p>
      ))}
      <p>
        <LinkButton onClick={props.onInsert}>
          Insert <code>%ray_init</code> in the notebook
        </LinkButton>
      </p>
    </div>
  );
}

function stopLabel(isExisting: boolean, isLive: boolean): string {
  if (isExisting) {
    return 'Disconnect';
  }
  return isLive ? 'Stop' : 'Dismiss';
}

function ProfileOptions(props: { label: string; profiles: Profile[] }): React.JSX.Element | null {
  if (!props.profiles.length) {
    return null;
  }
  return (
    <optgroup label={props.label}>
      {props.profiles.map(({ name, gpu_memory, available, simulated, can_simulate }) => (
        <option key={name} value={name}>
          {joinWithDots([
            name,
            gpu_memory && size(gpu_memory),
            (simulated || !available) && (can_simulate ? 'simulated' : 'unavailable')
          ])}
        </option>
      ))}
    </optgroup>
  );
}

function ClusterState({
  cluster,
  isExisting,
  clock
}: Pick<Props, 'cluster' | 'clock'> & { isExisting: boolean }): React.JSX.Element {
  const state = cluster?.state ?? 'stopped';
  const now = useNow(clock, state === 'running');
  const colon = cluster && (isExisting || state === 'failed') ? ':' : '';
  const label = clusterStateName(state, isExisting) + colon;
  return (
    <div className="raylab-State">
      <p role="status">
        <span className={`raylab-Dot raylab-mod-${state}`} />
        <strong>
          {label} {cluster?.profile}
        </strong>{' '}
        {cluster?.simulated && <SimulatedBadge />}
      </p>
      {cluster?.progress && <p className="raylab-Quiet">{cluster.progress}…</p>}
      {cluster?.state === 'running' && (
        <p className="raylab-Quiet" title={cluster.attached.join('\n')}>
          {joinWithDots([
            duration(now - cluster.started_at),
            plural(cluster.attached.length, 'notebook')
          ])}
        </p>
      )}
    </div>
  );
}

function Button({
  isPrimary,
  ...props
}: React.ButtonHTMLAttributes<HTMLButtonElement> & { isPrimary?: boolean }): React.JSX.Element {
  const kind = isPrimary ? 'jp-mod-accept' : 'jp-mod-reject';
  return <button type="button" className={`jp-mod-styled ${kind}`} {...props} />;
}
