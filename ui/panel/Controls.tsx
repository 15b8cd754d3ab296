import * as React from 'react';

import { useNow } from '../common/hooks';
import { LinkButton, ProblemView, SimulatedBadge } from '../common/parts';
import { isSelected, type Selected } from '../records/facts';
import { duration, joinWithDots, plural } from '../records/format';
import type { Cluster, Problem, Profile } from '../records/wire';
import {
  clusterName,
  clusterStateName,
  clusterStatus,
  profileDescription,
  sizeLabel
} from '../records/wording';
import { EnvironmentPicker, type EnvironmentPickerProps } from './EnvironmentPicker';
import { ProfilePicker } from './ProfilePicker';
import { SizePicker } from './SizePicker';
import { WorkerNodes } from './WorkerNodes';

export interface ControlsProps {
  profiles: readonly Profile[];
  selected: Selected;
  /** The id of the cluster that the selected profile starts or replaces. */
  currentId: string | null;
  environment: EnvironmentPickerProps;
  problem: Problem | null;
  onPickProfile: (name: string) => void;
  onPickSize: (change: Pick<Selected, 'size' | 'time'>) => void;
  onScale: (clusterId: string, nodes: number) => void;
  onShow: (clusterId: string) => void;
  onStart: () => void;
  onStop: () => void;
  onRestart: () => void;
  onInsert: () => void;
}

type Props = ControlsProps & {
  cluster: Cluster | null;
  clusters: readonly Cluster[];
  clock: () => number;
};

/** The pickers, the cluster's state, and the buttons that change it. */
export function Controls(props: Props): React.JSX.Element {
  const { cluster, clusters, profiles, selected, currentId } = props;
  const state = cluster?.state;
  const profile = profiles.find(({ name }) => name === selected.profile);
  const isLive = state === 'starting' || state === 'running';
  // The Accelerator picker, Start and Restart apply only to the current cluster.
  const showsCurrent = !cluster || cluster.id === currentId;
  const runsSelected = isLive && !!cluster && isSelected(cluster, selected, profile);
  const isExisting = cluster?.existing ?? profile?.existing ?? false;
  const canStart = runsSelected || !profile || profile.available || profile.can_simulate;
  const labelSuffix = selected.simulate ? ' simulated' : '';
  return (
    <div className="raylab-Controls raylab-Section-body">
      <ProfilePicker
        profiles={profiles}
        value={selected.profile}
        description={profile && showsCurrent && !runsSelected ? profileDescription(profile) : ''}
        isDisabled={
          showsCurrent && !cluster?.max_nodes && (state === 'starting' || state === 'stopping')
        }
        onPick={props.onPickProfile}
      />
      {showsCurrent && !isLive && !!profile?.sizes.length && (
        <SizePicker profile={profile} selected={selected} onPick={props.onPickSize} />
      )}
      <EnvironmentPicker {...props.environment} />

      <ClusterState cluster={cluster} isExisting={isExisting} clock={props.clock} />
      {isLive && cluster?.max_nodes && (
        <WorkerNodes cluster={cluster} clock={props.clock} onScale={props.onScale} />
      )}
      <div className="raylab-Buttons">
        {showsCurrent && (!state || state === 'failed') && (
          <Button isPrimary disabled={!canStart} onClick={props.onStart}>
            {isExisting ? 'Connect' : `Start${labelSuffix}`}
          </Button>
        )}
        {showsCurrent && state === 'running' && !isExisting && (
          <Button
            isPrimary={!runsSelected || (!!cluster?.error && !cluster.max_nodes)}
            disabled={!canStart}
            onClick={props.onRestart}
          >
            {runsSelected ? 'Restart' : `Restart as ${selected.profile}${labelSuffix}`}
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
      {clusters
        .filter(other => other !== cluster)
        .map(other => (
          <OtherCluster
            key={other.id}
            name={clusterName(other)}
            isSimulated={other.simulated}
            state={clusterStateName(other.state, other.existing)}
            onShow={() => props.onShow(other.id)}
          />
        ))}
      {!showsCurrent && currentId !== null && !clusters.some(({ id }) => id === currentId) && (
        <OtherCluster
          name={selected.profile}
          isSimulated={selected.simulate}
          state={clusterStateName('stopped', profile?.existing ?? false)}
          onShow={() => props.onShow(currentId)}
        />
      )}
      <p>
        <LinkButton onClick={props.onInsert}>
          Insert <code>%ray_init</code> in the notebook
        </LinkButton>
      </p>
    </div>
  );
}

function OtherCluster(props: {
  name: string;
  isSimulated: boolean;
  state: string;
  onShow: () => void;
}): React.JSX.Element {
  const onClick = (event: React.MouseEvent<HTMLElement>) => {
    // The link is about to be removed, which would otherwise drop the keyboard's focus.
    const controls = event.currentTarget.closest('.raylab-Controls');
    controls?.querySelector<HTMLElement>('[role=status]')?.focus();
    props.onShow();
  };
  return (
    <p className="raylab-Quiet">
      Also{' '}
      <LinkButton title="Show this cluster" onClick={onClick}>
        {props.name}
      </LinkButton>
      {props.isSimulated && ' (simulated)'}: {props.state.toLowerCase()}
    </p>
  );
}

function stopLabel(isExisting: boolean, isLive: boolean): string {
  if (isExisting) {
    return 'Disconnect';
  }
  return isLive ? 'Stop' : 'Dismiss';
}

function ClusterState({
  cluster,
  isExisting,
  clock
}: Pick<Props, 'cluster' | 'clock'> & { isExisting: boolean }): React.JSX.Element {
  const now = useNow(clock, cluster?.state === 'running');
  const { label, dot } = clusterStatus(cluster, isExisting);
  return (
    <div className="raylab-State">
      <p role="status" tabIndex={-1}>
        <span className={`raylab-Dot raylab-mod-${dot}`} />
        <strong>
          {label} {cluster && clusterName(cluster)}
        </strong>{' '}
        {cluster?.simulated && <SimulatedBadge />}
      </p>
      {cluster?.progress && !cluster.worker_nodes.length && (
        <p className="raylab-Quiet">{cluster.progress}…</p>
      )}
      {cluster?.state === 'running' && (
        <p className="raylab-Quiet" title={cluster.attached.join('\n')}>
          {joinWithDots([
            cluster.size && sizeLabel(cluster.size),
            duration(now - cluster.started_at),
            plural(cluster.attached.length, 'notebook'),
            cluster.private && cluster.existing && cluster.address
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
