import * as React from 'react';

import { Bar, DeleteButton, Phrases, ProgressBar, Toggle, useLimit } from '../common/parts';
import type { Run } from '../common/run';
import {
  hasFailure,
  isAdvancing,
  isApplication,
  isUnfinished,
  mainWorkload
} from '../records/facts';
import { joinWithDots, timeLeft } from '../records/format';
import type { Workload } from '../records/wire';
import { workloadTitle } from '../records/wording';
import { VIEWS, workloadInWords } from './registry';
import type { BodyProps } from './view';

const MAX_LISTED = 5;

/**
 * Shows a run's workloads. The main one has its title and summary in the strip's first line.
 *
 * While the strip is closed, those that ended well are only counted in that line.
 */
export function Workloads({ run, isBrief }: { run: Run; isBrief: boolean }): React.JSX.Element {
  const main = mainWorkload(run.cell);
  const others = run.cell.workloads.filter(workload => workload !== main);
  const isNotable = (workload: Workload) =>
    isUnfinished(workload) || hasFailure(workload) || workload.note !== '';
  const [shown, more] = useLimit(
    [...others.filter(isNotable), ...others.filter(w => run.isOpen && !isNotable(w))],
    MAX_LISTED
  );
  return (
    <>
      {main && (
        <Body
          key={main.id}
          workload={main}
          isExpanded={run.isOpen || (isUnfinished(main) && !isBrief)}
          run={run}
        />
      )}
      {shown.map(workload => (
        <Listed key={workload.id} workload={workload} isBrief={isBrief} run={run} />
      ))}
      {more}
    </>
  );
}

function Listed(props: { workload: Workload; isBrief: boolean; run: Run }): React.JSX.Element {
  const { workload, run } = props;
  const [choice, setChoice] = React.useState<boolean>();
  const isExpanded = choice ?? (isAdvancing(workload) && !props.isBrief);
  const title = workloadTitle(workload);
  const name = isApplication(workload) ? '' : workload.name;
  return (
    <div className="raylab-Workload" role="group" aria-label={`${title} ${name}`.trim()}>
      <div className="raylab-Strip-head">
        <Toggle isOpen={isExpanded} title={workload.name} onClick={() => setChoice(!isExpanded)}>
          {title} <span className="raylab-Strip-subtitle">{name}</span>
        </Toggle>
        <WorkloadBar workload={workload} />
        <span className={`raylab-Strip-summary ${hasEndedBadly(workload) ? 'raylab-Failed' : ''}`}>
          <Phrases
            text={joinWithDots([
              workloadInWords(workload),
              run.isLive && timeLeft(workload.expected_end, run.now)
            ])}
          />
        </span>
        <WorkloadButton workload={workload} run={run} />
      </div>
      <div className="raylab-Strip-body">
        <Body workload={workload} isExpanded={isExpanded} run={run} />
      </div>
    </div>
  );
}

function Body(props: BodyProps): React.JSX.Element {
  const view = VIEWS[props.workload.kind];
  return <view.Body {...props} />;
}

function hasEndedBadly(workload: Workload): boolean {
  return !isUnfinished(workload) && hasFailure(workload);
}

/** Only a workload that advances has a bar, and only if it has something to count. */
export function WorkloadBar({ workload }: { workload: Workload }): React.JSX.Element | null {
  const label = workloadTitle(workload);
  if (!isAdvancing(workload)) {
    return null;
  }
  const view = VIEWS[workload.kind];
  const counts = view.countsOf?.(workload);
  if (counts) {
    return <Bar counts={counts} label={label} />;
  }
  return workload.total || view.alwaysHasBar ? <ProgressBar of={workload} label={label} /> : null;
}

/** Offers Delete for an application that its library still lists, unless it is being deleted. */
export function WorkloadButton(props: { workload: Workload; run: Run }): React.ReactNode {
  const { name, state, status } = props.workload;
  const { cell, actions, isReachable } = props.run;
  return (
    isApplication(props.workload) &&
    isReachable &&
    status !== '' &&
    state !== 'cancelled' &&
    state !== 'finished' && (
      <DeleteButton clusterId={cell.cluster_id} application={name} actions={actions} />
    )
  );
}
