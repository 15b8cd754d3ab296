import * as React from 'react';

import {
  Bar,
  CancelButton,
  LinkButton,
  Phrases,
  ReleaseButton,
  Toggle,
  useLimit
} from '../common/parts';
import { useRun, type Run, type RunOptions } from '../common/run';
import { Details } from '../details/Details';
import { MissedOutput } from '../details/Output';
import { WorkloadBar, WorkloadButton } from '../libraries/Workloads';
import {
  groupHolders,
  hasLeftovers,
  hasProcesses,
  isInProgress,
  isWorking,
  mainWorkload,
  unfinished,
  type HolderGroup
} from '../records/facts';
import { duration, joinWithDots, plural } from '../records/format';
import type { Cell } from '../records/wire';
import { cellTitle, gpuList, holderName } from '../records/wording';
import { AdviceLines, ErrorsLink, RunBody } from './RunBody';
import { headline, runInWords } from './summary';

const MAX_EARLIER_RUNS = 3;
const MAX_HOLDER_GROUPS = 5;

/** Shows a cell's work: its progress while it runs, and a one-line summary afterwards. */
export function Strip(props: RunOptions): React.JSX.Element {
  const run = useRun(props);
  const { cell, isStale, isLive, isOpen, actions } = run;
  const title = cellTitle(cell);
  const main = mainWorkload(cell);
  const appearance = isLive || cell.waiting.length || cell.pauses.length ? 'live' : 'quiet';
  const hasEndedBadly = cell.state === 'failed' && !isWorking(cell);
  const [earlierRuns, moreRuns] = useLimit([...cell.earlier_runs].reverse(), MAX_EARLIER_RUNS);
  return (
    <div
      className={`raylab-Strip raylab-mod-${appearance} ${isOpen ? 'raylab-mod-open' : ''}`}
      role="group"
      aria-label="Ray tasks"
      data-state={cell.state}
    >
      <div className="raylab-Strip-head">
        <Toggle
          isOpen={isOpen}
          aria-label={`Details of ${title}`}
          title={main?.name || title}
          disabled={!run.canOpen}
          onClick={run.toggle}
        >
          {title}
        </Toggle>
        {unfinished(cell.counts) > 0 && <Bar counts={cell.counts} label={title} />}
        {main && <WorkloadBar workload={main} />}
        <span className="raylab-Strip-summary">
          <span className={hasEndedBadly ? 'raylab-Failed' : undefined}>
            <Phrases text={headline(cell, isStale ? null : run.now)} />
          </span>{' '}
          <ErrorsLink run={run} />
        </span>
        {main && <WorkloadButton workload={main} run={run} />}
        {!isStale && cell.cancellable && (
          <CancelButton
            target="this cell's tasks"
            isRunning={[cell, ...cell.earlier_runs].some(hasProcesses)}
            needsForce={hasLeftovers(cell)}
            onCancel={force => actions.cancel(cell, force)}
          />
        )}
      </div>
      <div className="raylab-Strip-body">
        <RunBody run={run} />
        {cell.held.length > 0 && !isStale && <HeldResources run={run} />}
        {!isStale && <AdviceLines cell={cell} />}
        <MissedOutput run={run} />
        {cell.lost && <p role="status">{cell.lost} This work ended with it.</p>}
        {isStale && isInProgress(cell) && (
          <p role="status">Disconnected from the server. These counts may be out of date.</p>
        )}
        {isOpen && run.isReachable && <Details run={run} />}
        {!isStale && <CancelLatest run={run} />}
        {earlierRuns.map(earlier => (
          <EarlierRun
            key={earlier.id}
            cell={earlier}
            actions={actions}
            clock={run.clock}
            isStale={isStale}
          />
        ))}
        {moreRuns}
      </div>
    </div>
  );
}

function CancelLatest({ run }: { run: Run }): React.ReactNode {
  const { cell, actions } = run;
  const others = cell.earlier_runs.filter(({ cancellable }) => cancellable).length;
  return (
    others > 0 &&
    isWorking(cell) && (
      <p className="raylab-Reason raylab-Quiet">
        <span>Cancel also ends {others > 1 ? `${others} earlier runs` : 'the earlier run'}.</span>
        <CancelButton
          target="only the latest run"
          showsTarget
          isRunning={hasProcesses(cell)}
          onCancel={force => actions.cancelRun(cell, force)}
        />
      </p>
    )
  );
}

function EarlierRun(props: Omit<RunOptions, 'isOpen' | 'setIsOpen'>): React.JSX.Element {
  const [isOpen, setIsOpen] = React.useState(false);
  const run = useRun({ ...props, isOpen, setIsOpen });
  const { cell } = run;
  const name = earlierRunName(cell);
  const main = mainWorkload(cell);
  return (
    <div className="raylab-EarlierRun" role="group" aria-label={name}>
      <div className="raylab-Strip-head">
        <Toggle isOpen={run.isOpen} disabled={!run.canOpen} onClick={run.toggle}>
          {name} <span className="raylab-Strip-subtitle">{cellTitle(cell)}</span>
        </Toggle>
        <span className="raylab-Strip-summary">
          <span className={cell.state === 'failed' ? 'raylab-Failed' : undefined}>
            <Phrases
              text={joinWithDots([
                runInWords(cell),
                run.isLive && duration(run.now - cell.started_at)
              ])}
            />
          </span>{' '}
          <ErrorsLink run={run} />
        </span>
        {main && <WorkloadButton workload={main} run={run} />}
        {!run.isStale && cell.cancellable && (
          <CancelButton
            target={name.toLowerCase()}
            isRunning={hasProcesses(cell)}
            needsForce={hasLeftovers(cell)}
            onCancel={force => run.actions.cancelRun(cell, force)}
          />
        )}
      </div>
      <div className="raylab-Strip-body">
        <RunBody run={run} isBrief />
        {run.isOpen && run.isReachable && <Details run={run} />}
      </div>
    </div>
  );
}

function earlierRunName({ execution_count }: Cell): string {
  return execution_count === null ? 'Earlier run' : `Earlier run [${execution_count}]`;
}

function HeldResources({ run }: { run: Run }): React.JSX.Element {
  const { cell, actions } = run;
  const [showsEach, setShowsEach] = React.useState(false);
  const shown = showsEach
    ? cell.held.map((holder): HolderGroup => [holder])
    : groupHolders(cell.held).slice(0, MAX_HOLDER_GROUPS);
  return (
    <p className="raylab-Reason raylab-Held">
      <span>Keeps alive:</span>
      {shown.map(holders => {
        const gpus = holders.reduce((sum, { resources }) => sum + (resources.GPU ?? 0), 0);
        const named = gpuList(holders.flatMap(holder => holder.gpus));
        return (
          <span key={holders[0].id}>
            {holderName(...holders)}
            {gpus ? ` (${named || plural(gpus, 'GPU')})` : ''}{' '}
            <ReleaseButton clusterId={cell.cluster_id} holders={holders} actions={actions} />
          </span>
        );
      })}
      {shown.length < cell.held.length && (
        <LinkButton onClick={() => setShowsEach(true)}>List each</LinkButton>
      )}
    </p>
  );
}
