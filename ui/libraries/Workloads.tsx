import * as React from 'react';

import { Metrics } from '../common/Curve';
import {
  Bar,
  DeleteButton,
  Message,
  Phrases,
  ProgressBar,
  Toggle,
  useLimit
} from '../common/parts';
import type { Run } from '../common/run';
import { hasFailure, isAdvancing, isUnfinished, mainWorkload } from '../records/facts';
import { joinWithDots, timeLeft } from '../records/format';
import type { Workload } from '../records/wire';
import { workloadTitle } from '../records/wording';
import { FirstFailure, PartRows, Ranks, SilentRanks } from './Parts';
import { trialCounts } from './table';
import { Trials } from './Trials';
import { workloadInWords } from './wording';

const MAX_LISTED = 5;

/**
 * Shows a run's workloads. The main one has its title and summary in the strip's first line.
 *
 * While the strip is closed, those that ended well are only counted in that line.
 */
export function Workloads({ run, isBrief }: { run: Run; isBrief: boolean }): React.JSX.Element {
  const main = mainWorkload(run.cell);
  const others = run.cell.workloads.filter(workload => workload !== main);
  const isNotable = (workload: Workload) => isUnfinished(workload) || hasFailure(workload);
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
  const name = workload.kind === 'serve' ? '' : workload.name;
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

function hasEndedBadly(workload: Workload): boolean {
  return !isUnfinished(workload) && hasFailure(workload);
}

/** Only a workload that advances has a bar, and only if it has something to count. */
export function WorkloadBar({ workload }: { workload: Workload }): React.JSX.Element | null {
  const label = workloadTitle(workload);
  if (!isAdvancing(workload)) {
    return null;
  }
  const counts = workload.kind === 'tune' && trialCounts(workload);
  if (counts) {
    return <Bar counts={counts} label={label} />;
  }
  return workload.total || workload.kind === 'data' ? (
    <ProgressBar of={workload} label={label} />
  ) : null;
}

/** Offers Delete for an application that Serve still lists, unless it is being deleted. */
export function WorkloadButton(props: { workload: Workload; run: Run }): React.ReactNode {
  const { kind, name, state, status } = props.workload;
  const { cell, actions, isReachable } = props.run;
  return (
    kind === 'serve' &&
    isReachable &&
    status !== '' &&
    state !== 'cancelled' &&
    state !== 'finished' && (
      <DeleteButton clusterId={cell.cluster_id} application={name} actions={actions} />
    )
  );
}

function Body(props: { workload: Workload; isExpanded: boolean; run: Run }): React.JSX.Element {
  const { workload, isExpanded, run } = props;
  const { kind, parts, note } = workload;
  // The table has each trial's error. A tuning run's note says which trials it leaves out.
  const hasTable = kind === 'tune' && isExpanded;
  const hasOwnError = parts.every(({ error }) => error !== workload.error);
  return (
    <>
      {!hasTable && <FirstFailure parts={parts} workload={workload} run={run} />}
      {hasTable && hasOwnError && <FirstFailure parts={[]} workload={workload} />}
      <SilentRanks ranks={parts} run={run} />
      {note && kind !== 'tune' && (isExpanded || isUnfinished(workload)) && (
        <p className="raylab-Callout raylab-mod-warn" role="status">
          <Message text={note} />
        </p>
      )}
      {isExpanded && (kind === 'data' || kind === 'serve') && (
        <PartRows workload={workload} run={run} />
      )}
      {isExpanded && kind === 'train' && (
        <>
          <Metrics of={workload} />
          <Ranks ranks={parts} kind={kind} run={run} />
        </>
      )}
      {hasTable && <Trials trials={parts} run={run} />}
      {hasTable && note && <p className="raylab-Quiet">{note}</p>}
    </>
  );
}
