import * as React from 'react';

import { useLoad } from '../common/hooks';
import { Loading } from '../common/Loading';
import { LinkButton, Message, useLimit } from '../common/parts';
import { taskLog, type Run } from '../common/run';
import { actorIdOf } from '../records/facts';
import { number, plural } from '../records/format';
import type { ErrorGroup, ErrorMessage } from '../records/wire';
import { taskCall, taskName } from '../records/wording';
import { Shortage } from '../usage/Shortage';
import { Frames } from './Frames';

const MAX_MESSAGES = 5;

export function Errors({ run }: { run: Run }): React.JSX.Element {
  const { failed } = run;
  return (
    <>
      {failed && (
        <p className="raylab-Quiet">
          The error of {failed.name} ·{' '}
          <LinkButton onClick={() => run.showErrors()}>Show all errors</LinkButton>
        </p>
      )}
      <Groups key={failed?.id} run={run} taskId={failed?.id} />
    </>
  );
}

function Groups({ run, taskId }: { run: Run; taskId?: string }): React.JSX.Element {
  const { source } = run;
  const load = React.useCallback(() => source.errors(taskId), [source, taskId]);
  const missing = run.isSaved ? 'This was not saved.' : 'Ray has no record of the cause.';
  return (
    <Loading of={useLoad(load, run.isLive)}>
      {groups =>
        groups.length ? (
          groups.map(group => (
            <Group
              key={JSON.stringify([group.task_id, group.function, !group.task_id && group.cause])}
              group={group}
              isOnly={groups.length === 1}
              run={run}
            />
          ))
        ) : (
          <p className="raylab-Quiet">
            {run.cell.state === 'failed' ? missing : 'No task has failed.'}
          </p>
        )
      }
    </Loading>
  );
}

function Group(props: { group: ErrorGroup; isOnly: boolean; run: Run }): React.JSX.Element {
  const { group, run } = props;
  const { count, task_id: id, function: name, frames } = group;
  // The failure of an actor, a rank, a trial or a whole workload is not that of a task.
  const isTask = id && !actorIdOf(id);
  const times = count > 1 ? `, ${plural(count, 'time')}` : '';
  const [only] = count === 1 && isTask ? group.messages.flatMap(({ tasks }) => tasks) : [];
  const subject = isTask ? `${plural(count, 'task')} of ${name}` : `In ${name}${times}`;
  const variables = Object.entries(group.variables);
  return (
    <div className="raylab-Callout raylab-mod-error">
      <p>
        <strong>{group.cause}</strong>
      </p>
      <p className="raylab-Quiet">
        {only?.arguments ? <code>{taskCall(only)}</code> : subject}
        {id && (
          <>
            {' · '}
            <LinkButton onClick={() => run.showLog({ id, name })}>
              {count > 1 ? 'Log of the first' : 'Log'}
            </LinkButton>
          </>
        )}
      </p>
      {group.memory && <Shortage of={group.memory} actions={run.actions} />}
      {group.hint && (
        <p>
          Hint: <Message text={group.hint} />
        </p>
      )}
      {count > 1 && isTask && <Messages group={group} run={run} />}
      {(frames.length > 0 || group.traceback) && (
        <details open={props.isOnly}>
          <summary>Traceback{count > 1 && ' of the first'}</summary>
          {frames.length > 0 ? (
            <Frames frames={frames} label="Traceback" actions={run.actions} />
          ) : (
            <pre className="raylab-Pre" tabIndex={0}>
              {group.traceback}
            </pre>
          )}
          {variables.length > 0 && (
            <table className="raylab-Variables">
              <caption>Variables in {group.variables_of}</caption>
              <tbody>
                {variables.map(([variable, value]) => (
                  <tr key={variable}>
                    <th scope="row">{variable}</th>
                    <td>{value}</td>
                  </tr>
                ))}
              </tbody>
            </table>
          )}
        </details>
      )}
    </div>
  );
}

function Messages({ group, run }: { group: ErrorGroup; run: Run }): React.JSX.Element {
  const { messages } = group;
  const [shown, more] = useLimit(messages, MAX_MESSAGES);
  const unlisted = messages.reduce((left, { count }) => left - count, group.count);
  return (
    <>
      <ul className="raylab-Messages" aria-label="Failed tasks">
        {shown.map(message => (
          <li key={message.text}>
            {messages.length > 1 && <span>{message.text}</span>}
            <FailedTasks message={message} run={run} />
          </li>
        ))}
      </ul>
      {more}
      {unlisted > 0 && (
        <p className="raylab-Quiet">{number(unlisted)} more with other messages are under Tasks.</p>
      )}
    </>
  );
}

function FailedTasks({ message, run }: { message: ErrorMessage; run: Run }): React.JSX.Element {
  const { tasks, count } = message;
  return (
    <>
      {tasks.map(task => (
        <LinkButton
          key={task.id}
          className="raylab-Clipped"
          title={`Show the error of ${taskName(task)}`}
          onClick={() => run.showErrors(taskLog(task))}
        >
          {task.arguments ? taskCall(task) : taskName(task)}
        </LinkButton>
      ))}
      {count > tasks.length && (
        <span className="raylab-Quiet">and {number(count - tasks.length)} more</span>
      )}
    </>
  );
}
