import { Dialog, Notification, showDialog } from '@jupyterlab/apputils';
import type { NotebookPanel } from '@jupyterlab/notebook';
import { UseSignal } from '@jupyterlab/ui-components';
import * as React from 'react';

import type { CellActions, HistoryActions, JobActions } from '../ui/common/actions';
import type { DetailSource } from '../ui/common/detail-source';
import { toProblem } from '../ui/common/errors';
import { KernelRefusal, KernelSwitch } from '../ui/panel/EnvironmentPicker';
import { LostWork } from '../ui/panel/LostWork';
import { groupHolders, wantedNodes, type HolderGroup } from '../ui/records/facts';
import type { CancelRequest, Cell, CellRef, Frame, Job, SavedRun } from '../ui/records/wire';
import { cellName, clusterName, holderName } from '../ui/records/wording';
import type { Api } from './api';
import type { Choices } from './choices';
import type { RayModel } from './model';

/** The user's actions on clusters and their work. Stopping and releasing ask for confirmation. */
export class Actions implements CellActions, HistoryActions, JobActions {
  constructor(
    private readonly _api: Api,
    private readonly _model: RayModel,
    private readonly _choices: Choices,
    readonly reveal: (cell: CellRef, frame?: Frame) => void
  ) {}

  start(): Promise<boolean> {
    this._choices.showCurrent();
    return this._choices.attempt(async () => this._api.init(await this._choices.request()));
  }

  /** Returns false if the request failed, and true if it succeeded or the user declined. */
  async restart(): Promise<boolean> {
    return this._choices.attempt(async () => {
      // The request is made first, so that a change while the dialog is open can't redirect it.
      const request = { ...(await this._choices.request()), restart: true };
      if (await this._confirmLoss('Restart')) {
        await this._api.init(request);
      }
    });
  }

  /** Returns false if the request failed, and true if it succeeded or the user declined. */
  async stop(): Promise<boolean> {
    const { cluster } = this._choices;
    if (!cluster || !(await this._confirmLoss(cluster.existing ? 'Disconnect' : 'Stop'))) {
      return true;
    }
    return this._choices.attempt(() => this._api.stop(cluster.id));
  }

  /**
   * Offer to give a notebook a new kernel, unless that kernel can't start. After a failed start,
   * JupyterLab would leave the old kernel running with no notebook.
   */
  async switchKernel(panel: NotebookPanel, name: string): Promise<void> {
    const { sessionContext } = panel;
    const hasKernel = !!sessionContext.session?.kernel;
    // The environment may have been deleted since the picker was filled.
    const environment = (await this._api.environments()).find(one => one.name === name);
    if (!environment?.starts) {
      await showDialog({
        title: "That kernel can't start",
        body: <KernelRefusal path={sessionContext.path} environment={environment} />,
        buttons: [Dialog.okButton()]
      });
      return;
    }
    const body = (
      <KernelSwitch path={sessionContext.path} hasKernel={hasKernel} environment={environment} />
    );
    if (await confirm('Switch the kernel?', body, 'Switch')) {
      await sessionContext.changeKernel({ name }).catch(() => undefined);
    }
  }

  cancel({ cluster_id, kernel_id, cell_id }: Cell, force: boolean): void {
    this._cancel(cluster_id, { kernel_id, cell_id, force }).catch(notifyOfError);
  }

  cancelRun({ cluster_id, id }: Cell, force: boolean, taskId?: string): void {
    this._cancel(cluster_id, { run: id, force, task_id: taskId }).catch(notifyOfError);
  }

  release(clusterId: string, holders: HolderGroup): void {
    this._release(clusterId, holders).catch(notifyOfError);
  }

  addNode(clusterId: string): void {
    const cluster = this._model.state.clusters.find(({ id }) => id === clusterId);
    if (cluster) {
      this.scale(clusterId, wantedNodes(cluster) + 1);
    }
  }

  /** Asks before it removes a node that runs work. */
  scale(clusterId: string, nodes: number): void {
    this._api
      .scale(clusterId, { nodes, force: false })
      .catch(async error => {
        const { code, message } = toProblem(error);
        if (code !== 'nodes_busy') {
          throw error;
        }
        if (await confirm('Remove a node that is in use?', message, 'Remove')) {
          await this._api.scale(clusterId, { nodes, force: true });
        }
      })
      .catch(notifyOfError);
  }

  deleteApplication(clusterId: string, name: string): void {
    const loss = 'Its replicas end, and it answers no more requests. Other applications go on.';
    confirm(`Delete the application ${name}?`, loss, 'Delete')
      .then(confirmed => (confirmed ? this._api.deleteApplication(clusterId, name) : undefined))
      .catch(notifyOfError);
  }

  detailSource(clusterId: string, runId: string): DetailSource {
    return this._api.detailSource(clusterId, runId);
  }

  async readPrompt(kernelId: string, pauseId: string): Promise<string> {
    return (await this._api.prompt(kernelId, pauseId)).text;
  }

  enterCommand(kernel_id: string, pause: string, command: string): void {
    // Each command waits for the one before it, so that they arrive in order.
    this._commands = this._commands
      .then(() => this._api.enterCommand({ kernel_id, pause, command }))
      .catch(notifyOfError);
  }

  deleteRun(run: SavedRun): void {
    this._api.deleteHistory(run.id).catch(notifyOfError);
  }

  deleteHistory(): void {
    const loss = 'The saved runs of all your notebooks and jobs are deleted, with their logs.';
    confirm('Delete the whole history?', loss, 'Delete')
      .then(confirmed => (confirmed ? this._api.deleteHistory() : undefined))
      .catch(notifyOfError);
  }

  loadLog(job: Job): Promise<string> {
    return this._api.jobLog(job);
  }

  logUrl(job: Job): string {
    return this._api.dashboardUrl(job.cluster_id) + job.log_path;
  }

  stopJob(job: Job): void {
    confirm('Stop this job?', `${job.name} ends, with its tasks and actors.`, 'Stop')
      .then(confirmed => (confirmed ? this._api.stopJob(job) : undefined))
      .catch(notifyOfError);
  }

  private async _cancel(clusterId: string, request: Partial<CancelRequest>): Promise<void> {
    const { actors } = await this._api.cancel(request);
    if (request.force) {
      await this._offerRelease(clusterId, actors);
    }
  }

  /** A forced cancellation does not end a call on an actor, so offer to release those actors. */
  private async _offerRelease(clusterId: string, ids: readonly string[]): Promise<void> {
    const { cells, clusters } = this._model.state;
    const cluster = clusters.find(({ id }) => id === clusterId);
    const held = [...cells.values(), ...(cluster?.programs ?? [])]
      .flatMap(cell => (cell.cluster_id === clusterId ? cell.held : []))
      .concat(cluster?.detached ?? []);
    const actors = held.filter(({ id }) => ids.includes(id));
    if (actors.length < ids.length) {
      const advice = 'A call that is running on an actor ends only with ray.kill(actor).';
      Notification.warning(advice, { autoClose: 8000 });
    }
    for (const group of groupHolders(actors)) {
      await this._release(
        clusterId,
        group,
        ' Nothing else ends a call that is running on an actor.'
      );
    }
  }

  private async _release(clusterId: string, holders: HolderGroup, explanation = ''): Promise<void> {
    const [{ kind, form, cell }] = holders;
    const [itComes, its, it] =
      holders.length > 1 || form === 'ranks'
        ? ['They come', 'Their', 'them']
        : ['It comes', 'Its', 'it'];
    const loss =
      kind === 'actor' || form === 'actor_group' || form === 'ranks'
        ? `${its} state is lost, and unfinished calls fail.`
        : `The tasks and actors in ${it} end.`;
    const title = `Release the ${holderName(...holders)}?`;
    const origin = cell ? `${itComes} from ${cellName(cell)}. ` : '';
    if (await confirm(title, origin + loss + explanation, 'Release')) {
      // Release in reverse order. Otherwise a pending holder would start on the freed resources.
      for (const { id } of [...holders].reverse()) {
        await this._api.release({ cluster_id: clusterId, id });
      }
    }
  }

  private async _confirmLoss(verb: string): Promise<boolean> {
    const { cluster } = this._choices;
    if (!cluster || (cluster.state !== 'running' && !cluster.attached.length)) {
      return true;
    }
    const renderBody = () => {
      const { clusters, cells, jobs, connection } = this._model.state;
      return (
        <LostWork
          cluster={clusters.find(({ id }) => id === cluster.id)}
          cells={[...cells.values()]}
          jobs={jobs}
          isStale={connection !== 'open'}
        />
      );
    };
    const isOnly = this._model.state.clusters.length === 1;
    const name = clusterName(cluster);
    return confirm(
      cluster.existing ? `${verb} from ${name}?` : `${verb} ${isOnly ? 'Ray' : name}?`,
      <UseSignal signal={this._model.changed}>{renderBody}</UseSignal>,
      verb
    );
  }

  private _commands = Promise.resolve();
}

async function confirm(title: string, body: Dialog.Body<void>, verb: string): Promise<boolean> {
  const buttons = [Dialog.cancelButton(), Dialog.warnButton({ label: verb })];
  return (await showDialog({ title, body, buttons, defaultButton: 0 })).button.accept;
}

function notifyOfError(error: unknown): void {
  const { message, hint } = toProblem(error);
  Notification.error(`${message} ${hint}`, { autoClose: 8000 });
}
