import { caretDownIcon, caretRightIcon } from '@jupyterlab/ui-components';
import * as React from 'react';

import type { JobActions } from '../common/actions';
import { useLoad, useNow } from '../common/hooks';
import { Loading } from '../common/Loading';
import { LinkButton, SmallButton } from '../common/parts';
import { isActiveJob } from '../records/facts';
import { duration, joinWithDots, number } from '../records/format';
import type { Job, NotebookProgress } from '../records/wire';
import { fileName } from '../records/wording';

const MAX_ENDED_JOBS = 3;

interface Props {
  jobs: readonly Job[];
  clock: () => number;
  actions: JobActions;
}

/** Lists the active jobs and the most recently ended ones. */
export function Jobs({ jobs, clock, actions }: Props): React.JSX.Element {
  const [showsAll, setShowsAll] = React.useState(false);
  const now = useNow(clock, jobs.some(isActiveJob));
  if (!jobs.length) {
    return (
      <p className="raylab-Quiet">
        None yet. Begin a cell with <code>%%ray_job</code>, or run <code>%ray_submit</code> with a
        script or a notebook.
      </p>
    );
  }
  const shown = showsAll ? jobs : jobs.slice(0, jobs.filter(isActiveJob).length + MAX_ENDED_JOBS);
  return (
    <>
      <ul>
        {shown.map(job => (
          <Entry key={job.id} job={job} now={now} actions={actions} />
        ))}
      </ul>
      {shown.length < jobs.length && (
        <LinkButton onClick={() => setShowsAll(true)}>
          and {number(jobs.length - shown.length)} that ended earlier
        </LinkButton>
      )}
    </>
  );
}

function Entry(props: { job: Job; now: number; actions: JobActions }): React.JSX.Element {
  const { job, actions } = props;
  const [isOpen, setIsOpen] = React.useState(false);
  const Caret = (isOpen ? caretDownIcon : caretRightIcon).react;
  return (
    <li className="raylab-Entry raylab-Job">
      <p className="raylab-Row">
        <button
          type="button"
          className="raylab-Job-toggle"
          aria-expanded={isOpen}
          aria-label={`Log of ${job.name}`}
          title={`${job.name}\n${job.id}`}
          onClick={() => setIsOpen(!isOpen)}
        >
          <Caret tag="span" />
          <span className="raylab-Clipped">{job.name}</span>
        </button>
        {isActiveJob(job) && (
          <SmallButton aria-label={`Stop ${job.name}`} onClick={() => actions.stopJob(job)}>
            Stop
          </SmallButton>
        )}
      </p>
      <p className={job.state === 'failed' ? 'raylab-Failed' : 'raylab-Quiet'}>
        {joinWithDots([job.state, duration((job.ended_at ?? props.now) - job.started_at)])}
      </p>
      {job.notebook && <Notebook job={job} progress={job.notebook} actions={actions} />}
      {isOpen && <Log job={job} actions={actions} />}
    </li>
  );
}

/** The cell that a notebook's job has reached, and the way to its outputs. */
function Notebook(props: {
  job: Job;
  progress: NotebookProgress;
  actions: JobActions;
}): React.JSX.Element {
  const { cell, cells, source, copy_path: path, error } = props.progress;
  const copy = { kernel_id: '', path, cell_id: '', execution_count: null };
  return (
    <>
      {cell > 0 && props.job.state !== 'succeeded' && (
        <p className="raylab-Clipped" title={source}>
          Cell {number(cell)} of {number(cells)}: <code>{source}</code>
        </p>
      )}
      <p className="raylab-Clipped" title={path}>
        {path.startsWith('/') ? (
          path
        ) : (
          <LinkButton onClick={() => props.actions.reveal(copy)}>{fileName(path)}</LinkButton>
        )}
      </p>
      {error && <p className="raylab-Failed">{error}</p>}
    </>
  );
}

function Log({ job, actions }: { job: Job; actions: JobActions }): React.JSX.Element {
  const load = React.useCallback(() => actions.loadLog(job), [actions, job]);
  return (
    <>
      {(job.state === 'pending' || job.state === 'failed') && <p>{job.message}</p>}
      <Loading of={useLoad(load, isActiveJob(job))}>
        {log =>
          log && (
            <>
              <div className="raylab-Job-log" tabIndex={0} role="log">
                <pre>{log}</pre>
              </div>
              {job.log_path && (
                <p className="raylab-Quiet">
                  At most the last 1,000 lines ·{' '}
                  <a className="raylab-Link" href={actions.logUrl(job)} download>
                    Download all
                  </a>
                </p>
              )}
            </>
          )
        }
      </Loading>
    </>
  );
}
