import { HTMLSelect } from '@jupyterlab/ui-components';
import * as React from 'react';

import { duration, joined, plural, size } from './format';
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
  const isValid = !profile || profile.available || profile.can_simulate;
  const canStart = isValid && (isRemote || environment?.available !== false);
  const simulated = profile && !profile.available && profile.can_simulate ? ' simulated' : '';
  const own = profiles.filter(p => !p.existing);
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
        <Options label="Available" profiles={own.filter(p => p.available)} />
        <Options label="Existing clusters" profiles={profiles.filter(p => p.existing)} />
        <Options label="Not on this machine" profiles={own.filter(p => !p.available)} />
      </HTMLSelect>
      {profile && !isCurrent && (
        <p className="raylab-Quiet">
          {profile.reason ?? profile.description}
          {simulated && " You can simulate it: Ray schedules the GPUs, but CUDA can't use them."}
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

      <State cluster={cluster} isExisting={isExisting} clock={props.clock} />
      <div className="raylab-Buttons">
        {(!state || state === 'failed') && (
          <Button isMain disabled={!canStart} onClick={props.onStart}>
            {isExisting ? 'Connect' : `Start${simulated}`}
          </Button>
        )}
        {state === 'running' && !isExisting && (
          <Button
            isMain={!isCurrent || !!cluster?.error}
            disabled={!canStart}
            onClick={props.onRestart}
          >
            {isCurrent ? 'Restart' : `Restart as ${props.profile}${simulated}`}
          </Button>
        )}
        {(isLive || state === 'failed') && (
          <Button onClick={props.onStop}>
            {isExisting ? 'Disconnect' : isLive ? 'Stop' : 'Dismiss'}
          </Button>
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

function Options(props: { label: string; profiles: Profile[] }): React.JSX.Element | null {
  if (!props.profiles.length) {
    return null;
  }
  return (
    <optgroup label={props.label}>
      {props.profiles.map(({ name, gpu_memory, available, simulated, can_simulate }) => (
        <option key={name} value={name}>
          {joined([
            name,
            gpu_memory && size(gpu_memory),
            (simulated || !available) && (can_simulate ? 'simulated' : 'unavailable')
          ])}
        </option>
      ))}
    </optgroup>
  );
}

function State({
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
          {joined([
            duration(now - cluster.started_at),
            plural(cluster.attached.length, 'notebook')
          ])}
        </p>
      )}
    </div>
  );
}

function Button({
  isMain,
  ...props
}: React.ButtonHTMLAttributes<HTMLButtonElement> & { isMain?: boolean }): React.JSX.Element {
  const kind = isMain ? 'jp-mod-accept' : 'jp-mod-reject';
  return <button type="button" className={`jp-mod-styled ${kind}`} {...props} />;
}
